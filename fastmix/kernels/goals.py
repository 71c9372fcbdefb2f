"""What a pass is for. A goal chooses the stages that follow the density, and names its result."""

import abc
import dataclasses
from typing import ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from .covariance import Covariances, Safeguards
from .layouts import Array, Layout
from .recipe import Assignment, Recipe, Stage
from .records import Moments, Output, Precision
from .stages import assign, clusters, emit, gates

T = TypeVar("T")
#: Sums over the rows, under the names that their stages declare.
Tallies = dict[str, Array]

NO_OUTPUT = {p: Output(np.empty((0, 0), p), np.empty(0, np.intp)) for p in ("float64", "float32")}


class Totals(NamedTuple):
    """All that a pass leaves. Each goal picks its result from this."""

    tallies: Tallies
    output: Output
    moments: Moments
    layout: Layout  # of the scatter
    covariances: Covariances | None
    precision: Precision


class Goal(abc.ABC, Generic[T]):
    #: Whether the pass sums first and second moments.
    sums_moments: ClassVar[bool] = False
    #: Whether its stages need responsibilities, and not log densities.
    normalizes: ClassVar[bool] = True
    #: Whether responsibilities too small to matter may be skipped, and their densities cut short.
    skips: ClassVar[bool] = True
    prunes: ClassVar[bool] = True
    assignment: Assignment = "soft"
    #: What its stages read from `Model.query`.
    query: Array | None = None
    #: The points (K, d) about which moments are summed, by default the means.
    centres: Array | None = None
    #: With these, the same compiled call goes on to update full or tied covariances.
    safeguards: Safeguards | None = None

    @classmethod
    @abc.abstractmethod
    def stages(cls, recipe: Recipe) -> list[Stage]: ...

    @abc.abstractmethod
    def result(self, totals: Totals) -> T: ...

    def new_output(self, recipe: Recipe, X: Array, n_rows: int) -> Output:
        return NO_OUTPUT[recipe.precision]


@dataclasses.dataclass(frozen=True)
class SumMoments(Goal[Totals]):
    """The E-step: counts, means and scatter."""

    assignment: Assignment = "soft"
    centres: Array | None = None
    safeguards: Safeguards | None = None
    sums_moments = True

    @classmethod
    def stages(cls, recipe: Recipe) -> list[Stage]:
        return recipe.density.moment_stages(recipe)

    def result(self, totals: Totals) -> Totals:
        return totals


@dataclasses.dataclass(frozen=True)
class LogLikelihood(Goal[Tallies]):
    """The tally "log_likelihood", and "r_log_r" if the assignment is "entropy"."""

    assignment: Assignment = "soft"

    @classmethod
    def stages(cls, recipe: Recipe) -> list[Stage]:
        return []

    def result(self, totals: Totals) -> Tallies:
        return totals.tallies


class Certainty(LogLikelihood):
    """Also "certainty", the sum of the log of each row's largest responsibility."""

    @classmethod
    def stages(cls, recipe: Recipe) -> list[Stage]:
        return [emit.tally_certainty(recipe.precision)]


@dataclasses.dataclass(frozen=True)
class ClusterEntropies(Goal[Tallies]):
    """The "merge_entropies" that merging each pair of clusters would remove, and "counts"."""

    #: (n_pairs, 3): two components, and whether the first has already absorbed the second.
    query: Array

    @classmethod
    def stages(cls, recipe: Recipe) -> list[Stage]:
        stages = clusters.join_components, clusters.tally_merges, assign.weigh
        return [stage(recipe.precision) for stage in stages]

    def result(self, totals: Totals) -> Tallies:
        return totals.tallies


@dataclasses.dataclass(frozen=True)
class Curvatures(Goal[Array]):
    """The curvature of CEM's bound on each gate, (K,)."""

    query: Array  # from `curve_table`
    prunes = False

    @classmethod
    def stages(cls, recipe: Recipe) -> list[Stage]:
        (density,) = recipe.density.density_stages(recipe)
        return [density._replace(role="inner"), gates.tally_curvature(recipe.precision)]

    def result(self, totals: Totals) -> Array:
        return totals.tallies["curvatures"]


class PerRow(Goal[Array]):
    """A result for each row. Those of several problems follow one another."""

    #: Whether responsibilities below the rounding of a row's density show in the result.
    needs_small_responsibilities: ClassVar[bool] = False

    def width(self, recipe: Recipe) -> int:
        return recipe.n_components + recipe.density.has_background

    def new_output(self, recipe: Recipe, X: Array, n_rows: int) -> Output:
        values = np.empty((n_rows, self.width(recipe)), recipe.precision)
        return Output(values, NO_OUTPUT[recipe.precision].labels)

    def result(self, totals: Totals) -> Array:
        return totals.output.values


class LogProb(PerRow):
    """The log density of the mixture, (n,)."""

    @classmethod
    def stages(cls, recipe: Recipe) -> list[Stage]:
        return [emit.emit_log_prob(recipe.precision)]

    def width(self, recipe: Recipe) -> int:
        return 1

    def result(self, totals: Totals) -> Array:
        return totals.output.values[:, 0]


class Responsibilities(PerRow):
    """(n, K), times the rows' weights."""

    needs_small_responsibilities = True

    @classmethod
    def stages(cls, recipe: Recipe) -> list[Stage]:
        return [assign.weigh(recipe.precision), emit.emit_table(recipe.precision)]


class ComponentLogProb(PerRow):
    """The weighted log density of each component, (n, K)."""

    normalizes = skips = False

    @classmethod
    def stages(cls, recipe: Recipe) -> list[Stage]:
        return [emit.find_likeliest(recipe.precision), emit.emit_table(recipe.precision)]


class Labels(PerRow):
    """The likeliest component, or -1 for a background, (n,)."""

    normalizes = False

    @classmethod
    def stages(cls, recipe: Recipe) -> list[Stage]:
        return [emit.find_likeliest(recipe.precision)]

    def new_output(self, recipe: Recipe, X: Array, n_rows: int) -> Output:
        return Output(NO_OUTPUT[recipe.precision].values, np.empty(n_rows, np.intp))

    def result(self, totals: Totals) -> Array:
        return totals.output.labels


class Imputed(PerRow):
    """The rows, with the posterior mean of whatever was not observed, (n, d)."""

    needs_small_responsibilities = True

    @classmethod
    def stages(cls, recipe: Recipe) -> list[Stage]:
        return [assign.weigh(recipe.precision), *recipe.density.imputing_stages(recipe)]

    def new_output(self, recipe: Recipe, X: Array, n_rows: int) -> Output:
        assert n_rows == len(X)
        values = np.array(X, recipe.precision, order="C")
        np.copyto(values, 0.0, where=np.isnan(values))
        return Output(values, NO_OUTPUT[recipe.precision].labels)


@dataclasses.dataclass(frozen=True)
class Regression(PerRow):
    """E[y | x] under Gaussian gates, (n, k)."""

    query: Array  # (K * k, d + 1), each expert's slopes and intercept for each output

    @classmethod
    def stages(cls, recipe: Recipe) -> list[Stage]:
        return [gates.emit_regression(recipe.precision)]

    def width(self, recipe: Recipe) -> int:
        return recipe.n_queries // recipe.n_components

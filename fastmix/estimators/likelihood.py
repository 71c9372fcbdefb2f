"""What the maximum-likelihood estimators share: the M-step, the start and the criteria."""

import abc
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..data import Groups, Source
from ..data.observed import observed
from ..fitting.loop import restarts
from ..fitting.loop.em import Fit
from ..fitting.loop.learner import MaximumLikelihood
from ..fitting.selection import criteria
from ..fitting.shrinkage import shrinkage_prior
from ..fitting.starts import (
    DeconvolvingStarter,
    Extend,
    FactorStarter,
    Given,
    RobustStarter,
    Starter,
    first_mixture,
    in_stable_order,
)
from ..kernels import Array, Engine, quiet_blas
from ..model import Mixture, adaptation, batch
from ..model.families import FAMILIES, family_named
from ..model.frozen import as_frozen, count_free_parameters
from ..model.maximization import ON_EMPTY, Maximizer, as_penalty
from ..model.validation import as_mixing_weights, as_parameter, check_weights_are_counts
from .attributes import plain
from .base import FastMixture
from .loadings import read_loadings
from .options import ColumnMeasures, DefaultFloor, safeguards, shrinkage_strength
from .sklearn_private import StrOptions
from .unavailable import refuse_beside
from .validation import AUTO, NOT_NEGATIVE, SHARED_CONSTRAINTS, Constraints, is_auto

LIKELIHOOD_CONSTRAINTS: Constraints = {
    **SHARED_CONSTRAINTS,
    "covariance_type": [StrOptions(set(FAMILIES) - {"low_rank"})],
    "shrinkage": [AUTO, NOT_NEGATIVE],
    "penalty": [NOT_NEGATIVE, None],
    "covariance_shape": ["array-like", None],
    "min_scale": [NOT_NEGATIVE, None],
    "on_empty": [StrOptions(set(ON_EMPTY))],
}


class LikelihoodMixture(FastMixture):
    """EM on the likelihood. A subclass says what it adds to Gaussians, and keeps the attributes."""

    #: Options that not every subclass has.
    frozen: Mapping[str, Any] | None = None
    n_factors: int | None = None
    prior: Mixture | None = None
    prior_strength: float = 16

    @abc.abstractmethod
    def _extend(
        self, source: Source, columns: ColumnMeasures, maximizer: Maximizer
    ) -> Extend | None:
        """What gives Gaussians the model's other parameters, if it has any."""

    @abc.abstractmethod
    def _resumed(self, starter: Starter) -> Mixture:
        """The fitted model, under the options as they are now."""

    @abc.abstractmethod
    def _write_parameters(self, mixture: Mixture, dtype: type) -> None: ...

    def _maximizer(self, default_floor: DefaultFloor, n_components: int, d: int) -> Maximizer:
        family, shape = family_named(self.covariance_type), self.covariance_shape
        has_shape_for_each = np.asarray(shape).shape[:-2] == (self.n_components,)
        if has_shape_for_each and n_components < self.n_components:
            raise ValueError(
                f"Components were dropped. Give covariance_shape for the {n_components} left."
            )
        if (prior := self.prior) is not None:
            self._check_prior(prior, n_components, d)
            default_floor = functools.partial(adaptation.floor_within, prior, family, default_floor)
        options = {"min_scale": self.min_scale, "n_factors": self.n_factors}
        return Maximizer(
            family.configured(n_components, d, covariance_shape=shape, **options),
            safeguards(self, d, default_floor),
            as_penalty(family, d, self.penalty or 0.0),
            self.on_empty,
            as_frozen(self.frozen, family, n_components),
            Engine(self.n_jobs),
        )

    def _check_prior(self, prior: Mixture, n_components: int, d: int) -> None:
        adaptation.check_prior(prior, self.prior_strength, n_components, d)
        others = {
            "init_params": not is_auto(self.init_params),
            "background": getattr(self, "background", False),
            "low-rank covariances": family_named(self.covariance_type).has_factors,
        }
        refuse_beside("prior", others)

    def _given(self, maximizer: Maximizer, d: int) -> Given:
        family, n_components = maximizer.family, int(self.n_components)
        weights, means, precisions = self.weights_init, self.means_init, self.precisions_init
        given = Given(
            None if weights is None else as_mixing_weights(weights, n_components),
            None if means is None else as_parameter(means, (n_components, d), "means"),
            None
            if precisions is None
            else family.inverse(family.checked(precisions, n_components, d, "precision"), d),
        )
        if self.prior is not None:
            start = adaptation.in_family(self.prior, family)
            pairs = zip(given, (start.weights, start.means, start.factored))
            given = Given._make(of_prior if own is None else own for own, of_prior in pairs)
        for name, mask, value in zip(
            ("weights", "means", "precisions"), maximizer.frozen or (), given
        ):
            if mask.any() and value is None:
                raise ValueError(f"frozen needs {name}_init, to give the values to hold.")
        return given

    def _starter(
        self,
        source: Source,
        maximizer: Maximizer,
        columns: ColumnMeasures,
        rng: np.random.RandomState,
    ) -> Starter:
        means = None if self._resumes else self._given(maximizer, source.n_features).means
        family, n_components = maximizer.family.for_starts, int(self.n_components)
        fields = source, family, n_components, self.init_params, columns.for_search, rng, means
        if extend := self._extend(source, columns, maximizer):
            return RobustStarter(*fields, extend=extend)
        if source.summary.top_error:
            return DeconvolvingStarter(observed(source), *fields[1:], noisy=source)
        if maximizer.family.has_factors:
            return FactorStarter(*fields, with_factors=maximizer.family)
        return Starter(*fields)

    @property
    def _has_whole_start(self) -> bool:
        given = self.weights_init, self.means_init, self.precisions_init
        return self._resumes or self.prior is not None or all(part is not None for part in given)

    def _start(self, starter: Starter, maximizer: Maximizer) -> Mixture:
        if self._resumes:
            return self._resumed(starter)
        given = self._given(maximizer, starter.source.n_features)
        statistics = None if self._has_whole_start else starter.statistics()
        start = first_mixture(statistics, given, maximizer)
        if statistics is None and isinstance(starter.source, Groups):
            start = batch.stack([start] * len(starter.source.sizes))
        return starter.completed(start)

    def _shrunk(self, starter: Starter, maximizer: Maximizer) -> tuple[Array, Maximizer]:
        """The strength of shrinkage, and the M-step with it."""
        summary, strength = starter.source.summary, shrinkage_strength(self)
        if strength == 0:
            return np.zeros(np.shape(summary.n_rows)), maximizer
        start = self._start(starter, maximizer) if self._has_whole_start else None
        preview = starter.preview(start)
        strengths, prior = shrinkage_prior(
            starter.family, summary, *preview, lambda: starter.columns().floor, strength
        )
        return strengths, maximizer.with_prior(prior)

    def _adapting(self, source: Source, maximizer: Maximizer) -> Maximizer:
        """The M-step with the prior's pseudo-rows, each of which has the weight of a real one."""
        if self.prior is None:
            return maximizer
        strength = self.prior_strength * source.summary.row_weight
        return maximizer.with_prior(adaptation.pseudo_rows(self.prior, maximizer.family, strength))

    @property
    def _numbers_components(self) -> bool:
        """Whether an option refers to the components by number."""
        own = self.weights_init, self.means_init, self.precisions_init, self.covariance_shape
        return any(part is not None for part in own)

    def _has_free_order(self, source: Source) -> bool:
        """Whether the default start numbered the components, and no option refers to them."""
        is_numbered = self._numbers_components or self._has_whole_start or source.is_labelled
        return is_auto(self.init_params) and not is_numbered

    def _learn(self, source: Source, rng: np.random.RandomState) -> Fit:
        source = observed(source) if source.summary.top_error == 0 else source
        columns = ColumnMeasures(self, source)
        n_components = len(self.weights_) if self._resumes else int(self.n_components)
        maximizer = self._maximizer(columns.default_floor, n_components, source.n_features)
        starter = self._starter(source, maximizer, columns, rng)
        with quiet_blas(source.n_features):
            strength, maximizer = self._shrunk(starter, self._adapting(source, maximizer))
        start = functools.partial(self._start, starter, maximizer)
        fit = restarts.fit(
            MaximumLikelihood(source, maximizer), start, self._options(), self._reporter()
        )
        if self._has_free_order(source):
            fit = in_stable_order(fit, source.summary, starter.columns().floor)
        self.shrinkage_ = plain(strength)
        self._write(fit.model, maximizer, source.is_float32)
        return fit

    def _write(self, mixture: Mixture, maximizer: Maximizer, is_float32: bool) -> None:
        self._write_parameters(mixture, np.float32 if is_float32 else np.float64)
        self.eigenvalue_floor_ = maximizer.safeguards.floor + np.zeros_like(
            mixture.means[..., 0, :]
        )
        self.floored_ = np.array(mixture.floored)

    def _n_parameters(self) -> int:
        family, (n_components, d) = family_named(self.covariance_type), np.shape(self.means_)
        family = read_loadings(self)[0] if family.has_factors else family
        frozen = as_frozen(self.frozen, family, n_components)
        return count_free_parameters(family, n_components, d, frozen)

    def _criterion(
        self, name: str, X: ArrayLike, sample_weight: ArrayLike | None, errors: ArrayLike | None
    ) -> float:
        totals = self._totals(
            X, name == "icl", sample_weight=sample_weight, error_covariances=errors
        )
        check_weights_are_counts(float(totals["weight"]), int(totals["n_rows"]), name)
        return float(criteria.scores(self._n_parameters(), totals)[name])

    def bic(
        self,
        X: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        error_covariances: ArrayLike | None = None,
    ) -> float:
        """The Bayesian information criterion on ``X`` (n, d). Lower is better.

        With ``sample_weight`` (n,), the number of rows is the sum of the weights.
        """
        return self._criterion("bic", X, sample_weight, error_covariances)

    def aic(
        self,
        X: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        error_covariances: ArrayLike | None = None,
    ) -> float:
        """Akaike's information criterion on ``X`` (n, d). Lower is better."""
        return self._criterion("aic", X, sample_weight, error_covariances)

    def icl(
        self,
        X: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        error_covariances: ArrayLike | None = None,
    ) -> float:
        """The integrated completed likelihood on ``X`` (n, d). Lower is better.

        It is `bic` less twice the sum of the log of each row's largest responsibility, so it
        prefers components that are well apart.
        """
        return self._criterion("icl", X, sample_weight, error_covariances)

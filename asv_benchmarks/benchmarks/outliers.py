"""A background, and Student's t components."""

import contextlib
import io

import numpy as np
from sklearn.metrics import roc_auc_score

import fastmix

from .common import (
    CheckedFit,
    best_of,
    by_profile,
    contest,
    measured,
    needs,
    overlapping,
    per_iteration,
    plain_em,
    require,
    start_for,
    unit,
)

_CENTRES = np.array([[0, 0, 0], [8, 0, 1], [0, 9, -1], [9, 8, 0]], float)
_N = by_profile(tiny=2000, quick=20_000)


def _with_background(*arguments, **options):
    needs("GaussianMixture.background")
    return fastmix.GaussianMixture(*arguments, background=True, **options)


def _student(*arguments, **options):
    needs("StudentMixture")
    return fastmix.StudentMixture(*arguments, **options)


def _groups(n, dof=None):
    """Four groups of unit scale, of which the last has 3% of the rows."""
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(n, 3)) / (np.sqrt(rng.chisquare(dof, (n, 1)) / dof) if dof else 1)
    return _CENTRES[rng.choice(4, n, p=[0.5, 0.3, 0.17, 0.03])] + noise, rng


class Background(CheckedFit):
    def estimator(self):
        return _with_background(self.K, random_state=0)


class Student(CheckedFit):
    def estimator(self):
        return _student(self.K, random_state=0)


class Iteration:
    """On overlapping clusters, with degrees of freedom that are fitted."""

    params = [by_profile([(3, 4)], [(2, 4), (2, 8), (8, 16), (16, 8)])]
    param_names = ["d, K"]

    def setup(self, shape):
        self.X, self.K = overlapping(by_profile(500, 200_000), *shape), shape[1]

    def _seconds(self, estimator):
        return per_iteration(
            plain_em(estimator, self.X, start_for(self.X, self.K)), by_profile(2, 30)
        )

    @unit("time ratio")
    def track_background_over_plain(self, _):
        return self._seconds(_with_background) / self._seconds(fastmix.GaussianMixture)

    @unit("time ratio")
    def track_student_over_gaussian(self, _):
        return self._seconds(_student) / self._seconds(fastmix.GaussianMixture)

    @unit("time ratio")
    def track_student_over_studenttmixture(self, _):
        require("studenttmixture")
        from studenttmixture import EMStudentMixture

        def theirs(steps):
            options = {"tol": 1e-300, "max_iter": steps, "fixed_df": False, "init_type": "k++"}
            with contextlib.redirect_stdout(
                io.StringIO()
            ):  # where it says that it has not converged
                EMStudentMixture(self.K, **options).fit(self.X)

        return self._seconds(_student) / per_iteration(theirs, steps=3, repeats=2, warm=False)


class DefaultFit:
    """The start tries four samples where the plain one tries one, which is a fixed cost."""

    params, param_names = [by_profile([2000], [20_000, 2_000_000])], ["n"]

    @unit("time ratio")
    def track_background_over_plain(self, n):
        X, models = _groups(n)[0], (_with_background, fastmix.GaussianMixture)
        ours, plain = (best_of(lambda m=m: m(4, random_state=0).fit(X)) for m in models)
        return ours / plain


@measured
def _among_debris():
    X, rng = _groups(_N)
    X[: _N // 10] = rng.uniform(-10, 20, (_N // 10, 3))
    model = _with_background(4, random_state=0).fit(X)
    return model.background_weight_, model.means_


class Debris:
    """A tenth of the rows are uniform."""

    @unit("error")
    def track_weight_error(self):
        return abs(_among_debris()[0] - 0.1)

    @unit("error")
    def track_distance_to_the_small_group(self):
        return np.linalg.norm(_among_debris()[1] - _CENTRES[-1], axis=1).min()


class Faults:
    """One row in 1,000 is a fault, in training too, and there are two components to spare."""

    params, param_names = [[0.1, 30]], ["spread of the faults"]

    @unit("error")
    def track_auc_loss(self, spread):
        (X, rng), is_fault = _groups(2 * _N), np.arange(2 * _N) % 1000 == 0
        X[is_fault] = 30 + spread * rng.normal(size=(is_fault.sum(), 3))
        model = _with_background(6, random_state=0).fit(X[:_N])
        return 1 - roc_auc_score(is_fault[_N:], -model.score_samples(X[_N:]))


class HeavyTails:
    """Four groups with 3 degrees of freedom."""

    def setup(self):
        self.X = _groups(_N, 3)[0]

    @unit("error")
    def track_error_of_the_size_that_bic_picks(self):
        sizes = range(*by_profile((3, 6), (1, 11)))
        return abs(
            min(sizes, key=lambda k: _student(k, random_state=0).fit(self.X).bic(self.X)) - 4
        )

    @unit("passes")
    def track_passes(self):
        return _student(4, random_state=0).fit(self.X).n_iter_


@contest(passes=40, has_stand_in=True)
def background_fit(problem):
    ours = _with_background(problem.point.k, random_state=0, **problem.options)
    return lambda: ours.fit(problem.X), problem.their_fit


@contest(passes=40, has_stand_in=True)
def student_fit(problem):
    ours = _student(problem.point.k, random_state=0, **problem.options)
    return lambda: ours.fit(problem.X), problem.their_fit

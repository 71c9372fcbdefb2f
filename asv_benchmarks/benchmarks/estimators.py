"""Time, memory and quality of every public estimator, source and function, in short calls."""

import contextlib
import tempfile
from pathlib import Path

import numpy as np

import fastmix

from .common import (
    Checked,
    CheckedFit,
    allocated,
    as_source,
    by_profile,
    dataset,
    needs,
    plain_em,
    start_for,
    timed,
    unit,
    with_missing,
)

_CLASSES = ["GaussianMixture", "BayesianGaussianMixture"]


class DefaultFit(CheckedFit):
    params, param_names = [_CLASSES], ["estimator"]

    def estimator(self, name):
        needs(name)
        return getattr(fastmix, name)(self.K, random_state=0)


class SmallFit(DefaultFit):
    """Where the fixed cost of a call shows."""

    n = 150
    track_fit_memory = track_nll = track_ari_loss = None


class Compat(CheckedFit):
    params, param_names = [_CLASSES], ["estimator"]

    def estimator(self, name):
        needs(f"compat.{name}")
        return getattr(fastmix.compat, name)(n_components=self.K, random_state=0)


class Selection(CheckedFit):
    time_score = None

    def estimator(self):
        needs("MixtureSearch")
        return fastmix.MixtureSearch([self.K - 1, self.K], ["full", "VEI"], random_state=0)


class Conditional(CheckedFit):
    """The last column, given the others."""

    n = CheckedFit.n // 4
    track_ari_loss = None

    def estimator(self):
        needs("ConditionalMixture")
        return fastmix.ConditionalMixture(self.K, n_init=1, max_iter=10, random_state=0)

    def fit(self):
        self.model.fit(self.X[:, :-1], self.X[:, -1])

    def log_density(self):
        return self.model.log_prob(self.new_rows[:, :-1], self.new_rows[:, -1])


class MissingValues(CheckedFit):
    n = CheckedFit.n // 4
    time_score = None

    def estimator(self):
        needs("GaussianMixture.allow_missing")
        return fastmix.GaussianMixture(self.K, allow_missing=True, random_state=0)

    def fit(self):
        self.model.fit(with_missing(self.X))


class PartialFit(CheckedFit):
    time_score = None

    def estimator(self):
        needs("GaussianMixture.partial_fit")
        return fastmix.GaussianMixture(self.K, random_state=0)

    def fit(self):
        self.model = self.estimator()
        for batch in np.array_split(self.X, 10):
            self.model.partial_fit(batch)


class Source(Checked):
    """Three plain EM steps, and a score. The quick profile's arrays are read in several blocks."""

    params = [
        ["memmap", "hdf5", "zarr", "list", by_profile("chunks of 200", "chunks of 20000")]
        + ["dask array", "dask frame", "dask cluster"]
    ]
    param_names = ["source"]

    def setup(self, kind):
        X = dataset(CheckedFit.rows, by_profile(1000, 620_000), 4)
        X, self.new_rows = np.split(X, [by_profile(500, 600_000)])
        self.stack = contextlib.ExitStack()
        self.source = self.stack.enter_context(as_source(kind, X))
        self.fit = plain_em(fastmix.GaussianMixture, self.source, start_for(X, 4), random_state=0)
        self.model = timed(lambda: self.fit(3))[1]

    def teardown(self, kind):
        self.stack.close()

    def time_fit_and_score(self, kind):
        self.fit(3).score(self.source)

    @unit("MB")
    def track_fit_memory(self, kind):
        return allocated(lambda: self.fit(3))

    @unit("nats lost per row")
    def track_nll(self, kind):
        return -float(self.model.score(self.new_rows))


class Functions(Checked):
    """What is done with a fitted model, scoring aside."""

    def setup(self):
        needs("Mixture.condition", "GaussianMixture.impute", "maximize", "save", "load")
        self.X = dataset(CheckedFit.rows, CheckedFit.n, 4)
        self.incomplete = with_missing(self.X)
        fit = plain_em(fastmix.GaussianMixture, self.X, start_for(self.X, 4))
        self.model = timed(lambda: fit(3))[1]

    def time_statistics_and_maximize(self):
        mixture = self.model.mixture_
        fastmix.maximize(mixture.statistics(self.X))

    def time_condition(self):
        self.model.mixture_.condition([0, 1], self.X[0, :2])

    def time_impute(self):
        self.model.impute(self.incomplete)

    def time_save_and_load(self):
        with tempfile.TemporaryDirectory() as folder:
            fastmix.save(self.model, Path(folder, "model.npz"))
            fastmix.load(Path(folder, "model.npz"))

"""A small fitted model of each kind that a file can hold.

``python -m tests.stored_models FOLDER`` writes them as fixtures, which is done once for each
version of the format.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import fastmix
from fastmix import compat

from .large_data import CENTRES, clusters

X = clusters(300)[0]
FRAME = pd.DataFrame(X, columns=["a", "b", "größe"])
GROUPS = np.resize(["x", "y"], len(X))

BUILDERS = {
    "Mixture": lambda: fastmix.GaussianMixture(3, random_state=0).fit(X).mixture_,
    "GaussianMixture": lambda: (
        fastmix.GaussianMixture(
            3,
            means_init=CENTRES,
            frozen={"means": [0], "weights": False},
            eigenvalue_floor=(1e-3, 1e-3, 1e-2),
            forgetting=np.float32(0.1),
            random_state=np.random.RandomState(0),
        )
        .fit(FRAME)
        .partial_fit(FRAME[:50])
    ),
    "BayesianGaussianMixture": lambda: fastmix.BayesianGaussianMixture(4, random_state=0).fit(X),
    "compat.GaussianMixture": lambda: compat.GaussianMixture(
        3, covariance_type="diag", random_state=0
    ).fit(X.astype(np.float32)),
    "compat.BayesianGaussianMixture": lambda: compat.BayesianGaussianMixture(
        3,
        covariance_type="tied",
        weight_concentration_prior_type="dirichlet_distribution",
        random_state=0,
    ).fit(X),
    "ConditionalMixture": lambda: fastmix.ConditionalMixture(2, n_init=1, random_state=0).fit(
        FRAME, np.abs(X[:, 0] - 2) + clusters(300, seed=1)[0][:, 0] / 9
    ),
    "MixtureSearch": lambda: fastmix.MixtureSearch(
        range(2, 4), ["EII", "full"], random_state=0
    ).fit(FRAME),
    "MergedMixture": lambda: fastmix.MergedMixture(fastmix.GaussianMixture(4, random_state=0)).fit(
        X
    ),
    "GroupedMixture": lambda: fastmix.GroupedMixture(
        fastmix.MixtureSearch(range(1, 4), ["EII", "full"], random_state=0)
    ).fit(FRAME, groups=GROUPS),
    "StudentMixture": lambda: fastmix.StudentMixture(3, random_state=0).fit(FRAME),
    "Mixture of Student's t": lambda: fastmix.StudentMixture(3, random_state=0).fit(X).mixture_,
    "Mixture with a background": lambda: (
        fastmix.GaussianMixture(3, background=True, random_state=0).fit(X).mixture_
    ),
}


def predictions(model):
    rows = FRAME[:20] if hasattr(model, "feature_names_in_") else X[:20]
    if isinstance(model, fastmix.Mixture):
        return model.log_prob(rows)
    if type(model) is fastmix.BayesianGaussianMixture:  # whose stored scores are scikit-learn's
        return model.to_sklearn().score_samples(rows)
    if isinstance(model, fastmix.GroupedMixture):
        return model.score_samples(rows, GROUPS[:20])
    is_regressor = isinstance(model, fastmix.ConditionalMixture)
    return model.predict(rows) if is_regressor else model.score_samples(rows)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True)
    models = {name: build() for name, build in BUILDERS.items()}
    for name, model in models.items():
        fastmix.save(model, folder / f"{name}.npz")
    np.savez(folder / "predictions.npz", **{name: predictions(m) for name, m in models.items()})

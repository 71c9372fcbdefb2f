"""A pytest plugin under which scikit-learn's own mixture tests run on fastmix."""

import os

import sklearn.mixture

from fastmix import compat, patch_sklearn

if os.environ["UNDER_TEST"] == "patch":
    patch_sklearn()
else:
    sklearn.mixture.GaussianMixture = compat.GaussianMixture
    sklearn.mixture.BayesianGaussianMixture = compat.BayesianGaussianMixture

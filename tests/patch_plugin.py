"""A pytest plugin under which scikit-learn's own mixture tests run on `fastmix.compat`."""

import sklearn.mixture

from fastmix import compat

sklearn.mixture.GaussianMixture = compat.GaussianMixture
sklearn.mixture.BayesianGaussianMixture = compat.BayesianGaussianMixture

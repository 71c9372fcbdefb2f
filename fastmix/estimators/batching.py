"""Which options let many groups be fitted, or scored, as one batch of problems."""

from sklearn.base import BaseEstimator

from .validation import defaults, is_auto

# Any value of these will do. Any other parameter must have its default, so that a new option
# takes the ordinary path, one group at a time, until it is listed here.
_FREE = {
    *("n_components", "covariance_type", "eigenvalue_floor", "reg_covar", "penalty", "shrinkage"),
    *("tol", "accelerate", "max_iter", "n_init", "prior", "prior_strength", "frozen"),
    *("allow_missing", "n_jobs", "random_state", "warm_start", "verbose", "verbose_interval"),
    *("weight_concentration_prior_type", "weight_concentration_prior", "mean_precision_prior"),
    *("mean_prior", "degrees_of_freedom_prior", "covariance_prior", "forgetting"),
    *("covariance_types", "criterion", "init_params", "on_empty"),
}
_CLASSES = "GaussianMixture", "BayesianGaussianMixture", "MixtureSearch"
_ONLY_FOR_THE_START = {"weights_init", "means_init", "precisions_init"}


def takes_batches(estimator: BaseEstimator, to_fit: bool = True) -> bool:
    cls: type = type(estimator)
    free = _FREE if to_fit else _FREE | _ONLY_FOR_THE_START
    # A subclass may have overridden anything.
    if not cls.__module__.startswith("fastmix.") or cls.__name__ not in _CLASSES:
        return False
    others = defaults(cls).items()
    if any(getattr(estimator, name) is not value for name, value in others if name not in free):
        return False
    if getattr(estimator, "covariance_type", None) == "low_rank":
        return False
    start = getattr(estimator, "init_params", "auto")
    has_start = is_auto(start) or (isinstance(start, str) and start == "k-means++")
    needs_moves = cls.__name__ == "BayesianGaussianMixture" and is_auto(estimator.tol)
    is_rare = (
        getattr(estimator, "on_empty", None) == "drop"
        or getattr(estimator, "criterion", None) == "heldout"
        or (cls.__name__ == "MixtureSearch" and estimator.n_init > 1)
    )
    return not to_fit or (has_start and not needs_moves and not is_rare)

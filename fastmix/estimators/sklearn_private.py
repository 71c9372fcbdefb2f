"""Every private name of scikit-learn that fastmix uses. If an upgrade breaks one, it is here."""

from sklearn.base import BaseEstimator
from sklearn.mixture import BayesianGaussianMixture, GaussianMixture
from sklearn.utils._param_validation import Interval, StrOptions, validate_parameter_constraints

__all__ = [
    "CONSTRAINTS",
    "STEPS",
    "Interval",
    "StrOptions",
    "has_own_validation",
    "validate_parameter_constraints",
]

_CLASSES = GaussianMixture, BayesianGaussianMixture
_STEP_PREFIXES = (
    *("_check", "_compute", "_e_step", "_estimate", "_get_parameters", "_initialize"),
    *("_m_step", "_print_verbose", "_set_parameters"),
)
_NOT_STEPS = "_check_feature_names", "_check_n_features"

#: What each class accepts for each of its parameters.
CONSTRAINTS = {cls: cls._parameter_constraints for cls in _CLASSES}
#: The private methods that each class's own loop calls, as they were when fastmix was imported.
STEPS = {
    cls: {
        name: getattr(cls, name)
        for name in dir(cls)
        if name.startswith(_STEP_PREFIXES) and name not in _NOT_STEPS
    }
    for cls in _CLASSES
}


def has_own_validation(cls: type[BaseEstimator]) -> bool:
    return cls._validate_params is not BaseEstimator._validate_params

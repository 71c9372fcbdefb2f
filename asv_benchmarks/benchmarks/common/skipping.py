"""Skipping a benchmark whose peer is not installed, or whose subject came after this commit."""

import importlib.util
import inspect

from asv_runner.benchmarks.mark import SkipNotImplemented

import fastmix


def require(*modules):
    """Skip the benchmark unless these modules are installed."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise SkipNotImplemented(f"{module} is not installed")


def needs(*names):
    """Skip the benchmark unless fastmix has these public names. The last part may be an argument.

    For example "MixtureSearch", "Mixture.condition" or "GaussianMixture.fit.sample_weight".
    """
    for name in names:
        *path, last = name.split(".")
        owner = fastmix
        for part in path:
            owner = getattr(owner, part, None)
        arguments = inspect.signature(owner).parameters if callable(owner) else ()
        if not hasattr(owner, last) and last not in arguments:
            raise SkipNotImplemented(f"this version has no fastmix.{name}")

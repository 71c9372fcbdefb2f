import logging

import pytest
from hypothesis import HealthCheck, settings
from sklearn.datasets import load_iris

# The same examples on every run, and no deadline, since the first one may compile a kernel.
settings.register_profile(
    "fastmix",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("fastmix")
pytest.register_assert_rewrite("tests.naive", "tests.passes")


@pytest.fixture
def iris():
    return load_iris().data


@pytest.fixture
def fits(caplog):
    """Gives the path that each fit so far has logged: "kernels", or why it fell back."""
    caplog.set_level(logging.INFO, "fastmix")
    return lambda: [m.partition("since ")[2] or m.split()[-1][:-1] for m in caplog.messages]

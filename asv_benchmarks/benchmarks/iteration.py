"""One EM iteration through ``fit``, beside the peers, the processor's peak and itself.

A case is (rows, n, K, covariance type), where the rows are named as in `common.dataset`.
"""

from llvmlite.binding import get_host_cpu_features

import fastmix

from .common import (
    REAL,
    by_profile,
    dataset,
    onedal_iteration,
    per_iteration,
    plain_em,
    require,
    run_python,
    sklearn_iteration,
    start_for,
    unit,
)
from .common.peak import multiply_add_peak

TEN_SHAPES = [
    ("overlapping1", 1_000_000, 10, "full"),
    ("overlapping2", 1_000_000, 8, "full"),
    ("overlapping4", 500_000, 16, "full"),
    ("overlapping8", 300_000, 16, "full"),
    ("overlapping16", 100_000, 32, "full"),
    ("overlapping32", 50_000, 16, "full"),
    ("overlapping64", 30_000, 16, "full"),
    ("overlapping128", 20_000, 8, "full"),
    ("overlapping39", 50_000, 256, "diag"),
    ("overlapping16", 200_000, 32, "diag"),
]
ODD_WIDTHS = [(f"overlapping{d}", 1_500_000 // (d + 2), 12, "full") for d in (3, 5, 7, 13, 30, 67)]
WIDE_ROWS = [
    ("overlapping768", by_profile(1000, 10_000, 50_000), 64, "diag"),
    *[(f"overlapping{d}", 1_500_000 // d, 16, "full") for d in (20, 50, 100)],
]
REAL_CASES = [
    (name, n, n_components, "full")
    for name, n in zip(REAL, (273_280, 100_000, 50_000, 30_000))
    for n_components in by_profile([], [16], [16, 32, 64])
] + [("patches2", 50_000, 48, "full")]


def _cases(cases, tiny=("overlapping8", 1000, 4, "full")):
    return [by_profile([tiny], cases)]


def _problem(case):
    name, n, n_components, family = case
    X = dataset(name, n, n_components)
    start = start_for(X, n_components, family)
    if name in REAL:
        start = _under_way(X, start)
    return X, start, family


def _under_way(X, start):
    """Parameters from the middle of a fit, where it spends its time: components have parted."""
    model = plain_em(fastmix.GaussianMixture, X[:: 1 + len(X) // 20_000], start)(15)
    return {f"{p}_init": getattr(model, f"{p}_") for p in ("weights", "means", "precisions")}


def seconds(case, dtype="float64", n_jobs=None):
    """Measured anew for each ratio, so that both sides meet the machine in the same state."""
    X, start, family = _problem(case)
    options = {"covariance_type": family, "n_jobs": n_jobs}
    return per_iteration(plain_em(fastmix.GaussianMixture, X.astype(dtype), start, **options))


class _Cases:
    param_names = ["case"]


class _BesideOneDal(_Cases):
    @unit("seconds")
    def track_iteration(self, case):
        return seconds(case)

    @unit("time ratio")
    def track_time_over_onedal(self, case):
        require("daal4py")
        return seconds(case) / onedal_iteration(*_problem(case))


class _BesideBoth(_BesideOneDal):
    @unit("time ratio")
    def track_time_over_sklearn(self, case):
        return seconds(case) / sklearn_iteration(*_problem(case))


class TenShapes(_BesideBoth):
    params = _cases(TEN_SHAPES, tiny=("overlapping8", 1000, 4, "diag"))


class OddWidths(_BesideOneDal):
    params = _cases(ODD_WIDTHS)


class WideRows(_BesideOneDal):
    params = _cases(WIDE_ROWS)

    @unit("time ratio")
    def track_time_over_onedal_in_float32(self, case):
        require("daal4py")
        X, start, family = _problem(case)
        return seconds(case, "float32") / onedal_iteration(X.astype("float32"), start, family)


class RealData(_BesideBoth):
    params = _cases(REAL_CASES, tiny=("pixels", 1000, 4, "full"))


class Peak(_Cases):
    params = _cases(TEN_SHAPES[4:8])

    @unit("time ratio")
    def track_time_over_peak(self, case):
        """The inverse of the share of peak, at d (d + 1) multiply-adds per row and component."""
        n, d = _problem(case)[0].shape
        return seconds(case) / (n * case[2] * d * (d + 1) / multiply_add_peak())


@unit("seconds")
def track_machine_time_for_a_teraflop():
    """A rise here is the machine's doing, and explains the others."""
    return 1e12 / (2 * multiply_add_peak())


class Tied(_Cases):
    params = _cases(TEN_SHAPES[5:6])

    @unit("time ratio")
    def track_time_over_full(self, case):
        return seconds((*case[:3], "tied")) / seconds(case)


class Float32(_Cases):
    params = _cases(TEN_SHAPES[3:])

    @unit("time ratio")
    def track_time_over_float64(self, case):
        return seconds(case, "float32") / seconds(case)


class TwoThreads(_Cases):
    params = _cases(TEN_SHAPES[1::2])

    @unit("time ratio")
    def track_time_over_one(self, case):
        return seconds(case, n_jobs=2) / seconds(case, n_jobs=1)


class TenTimesTheRows(_Cases):
    params = _cases([("overlapping3", 500_000, 8, "full"), ("overlapping20", 100_000, 8, "diag")])

    @unit("time ratio")
    def track_time_over_a_tenth(self, case):
        return seconds((case[0], 10 * case[1], *case[2:])) / seconds(case)


class Avx2(_Cases):
    params = _cases(TEN_SHAPES[1::2])

    def setup(self, case):
        if not get_host_cpu_features().get("avx512f"):
            raise NotImplementedError("this processor has no AVX-512")

    @unit("time ratio")
    def track_time_over_avx512(self, case):
        code = f"from benchmarks.iteration import seconds; print(seconds({case}))"
        target = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2"}
        return run_python(code, **target)[0] / seconds(case)

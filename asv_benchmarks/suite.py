"""asv's benchmarks as objects in this process. asv itself starts a process for each case."""

import itertools
import os
import re
import sys
from pathlib import Path

from asv_runner.discovery import disc_benchmarks, get_benchmark_from_name

HERE = Path(__file__).resolve().parent
PROFILES = ("tiny", "quick", "full")
_ROOT = str(HERE / "benchmarks")


def use(tree, profile):
    """Make this process and its children measure the package in ``tree``, at that profile."""
    sys.path.insert(0, str(tree))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(tree), os.getenv("PYTHONPATH")]))
    os.environ["FASTMIX_PROFILE"] = profile


def find(pattern="", keep=lambda benchmark: True):
    """asv's id of each case, by its title. Titles are matched as by ``asv run --bench``."""
    found = {}
    for benchmark in filter(keep, disc_benchmarks(_ROOT)):
        for index, params in enumerate(itertools.product(*benchmark.params)):
            title = f"{benchmark.name}({', '.join(params)})" if params else benchmark.name
            found[title] = f"{benchmark.name}-{index}"
    return {title: case for title, case in found.items() if re.search(pattern, title)}


def load(case, **attributes):
    """asv's runner for one case. ``attributes``, such as ``repeat``, replace the benchmark's."""
    return get_benchmark_from_name(_ROOT, case, attributes)

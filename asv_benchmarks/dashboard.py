"""Measure commits with asv, and build the dashboard. Other arguments go on to ``asv run``."""

import argparse
import contextlib
import json
import platform
import subprocess
import sys
from pathlib import Path

import joblib
from llvmlite.binding import get_host_cpu_name
from suite import HERE, PROFILES


def settings(profile):
    """asv.conf.json for a profile. Each has results and pages of its own, so no line mixes two."""
    common = json.loads((HERE / "asv.conf.json").read_text())
    return common | {
        "matrix": {"env_nobuild": {"FASTMIX_PROFILE": [profile]}},
        "results_dir": f".asv/results/{profile}",
        "html_dir": f".asv/html/{profile}",
    }


@contextlib.contextmanager
def _asv(profile):
    """Yield a function that runs an asv command at that profile, and returns its exit code."""
    path = HERE / f".asv.{profile}.json"  # asv resolves paths from this file's folder
    path.write_text(json.dumps(settings(profile)))
    command = [sys.executable, "-m", "asv", "--config", path]
    try:
        yield lambda *arguments: subprocess.run([*command, *arguments], cwd=HERE).returncode
    finally:
        path.unlink()


def _machine():
    """asv's description of this machine, by its hardware alone.

    asv starts a new line when any field changes, as a hosted runner's name and kernel often do.
    """
    cpu, cores = get_host_cpu_name(), joblib.cpu_count()
    fields = {"machine": f"{cpu}-{cores}", "cpu": cpu, "num_cpu": cores, "ram": "any"}
    return fields | {"os": platform.system(), "arch": platform.machine()}


def _is_head_measured(profile):
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=HERE, text=True)
    return any(Path(HERE, settings(profile)["results_dir"]).glob(f"*/{head[:8]}-*.json"))


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("commits", help="a range such as HEAD~3..HEAD, or NEW")
    parser.add_argument("--profile", choices=PROFILES, default="quick")
    options, others = parser.parse_known_args()
    machine, status = _machine(), 0
    with _asv(options.profile) as asv:
        if options.commits != "NEW" or not _is_head_measured(options.profile):
            asv("machine", "--yes", *(f"--{field}={value}" for field, value in machine.items()))
            others += ["--machine", machine["machine"], "--show-stderr"]
            status = asv("run", options.commits, *others)
        return asv("publish") or status  # what did run is published, though a benchmark failed


if __name__ == "__main__":
    sys.exit(main())

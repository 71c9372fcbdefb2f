"""Run benchmarks on the working tree, in one process, and print a table."""

import argparse
import itertools
import json
import platform
import statistics
import sys
import textwrap
import time
import traceback
from pathlib import Path

import cases
import joblib


def _run(case):
    """The value of one case, and its unit."""
    from benchmarks.common import allocated, best_of, run_python

    with case.prepared() as benchmark:
        kind = case.method.partition("_")[0]
        if kind == "time":
            return best_of(benchmark, warm=False), "seconds"
        if kind == "peakmem":  # the process's own peak would be that of earlier cases
            return allocated(benchmark), "MB"
        if kind == "timeraw":
            code = benchmark()
            pieces = [textwrap.dedent(part) for part in ([code] if type(code) is str else code)]
            timer = f"import timeit; print(timeit.timeit(*{pieces}, number=1))"
            return run_python(timer)[0], "seconds"
        return float(benchmark()), getattr(getattr(case.owner, case.method), "unit", "")


def _attempt(case):
    record = {"name": case.name, "label": case.label, "value": None, "unit": "", "failed": False}
    try:
        record["value"], record["unit"] = _run(case)
    except NotImplementedError as reason:
        record["unit"] = f"skipped: {reason}"
    except Exception:
        traceback.print_exc()
        record["unit"], record["failed"] = "FAILED", True
    return record


def _line(label, value, unit):
    print(f"    {label:44}{'' if value is None else f'{value:.4g}':>11}  {unit}", flush=True)


def _report(name, group):
    """Measure and print the cases of one benchmark."""
    print(name, flush=True)
    begin, records = time.perf_counter(), []
    for record in map(_attempt, group):
        _line(record["label"], record["value"], record["unit"])
        records.append(record)
    ratios = [r["value"] for r in records if r["unit"].startswith("times") and r["value"] > 0]
    if len(ratios) > 1:
        spread = f"from {min(ratios):.3g} to {max(ratios):.3g}"
        _line("geometric mean", statistics.geometric_mean(ratios), spread)
    if (seconds := time.perf_counter() - begin) > 5:
        print(f"    (took {seconds:.0f} s)")
    return records


def _save(path, profile, records):
    from llvmlite.binding import get_host_cpu_name

    machine = f"{joblib.cpu_count()} cores, {platform.machine()} ({get_host_cpu_name()})"
    earlier = json.loads(path.read_text())["results"] if path.exists() else []
    merged = {(r["name"], r["label"]): r for r in earlier + records}
    content = {"machine": machine, "profile": profile, "results": list(merged.values())}
    path.write_text(json.dumps(content, indent=1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression")
    parser.add_argument("--profile", choices=cases.PROFILES, default="quick")
    parser.add_argument("--save", type=Path, help="add the results to this JSON file")
    parser.add_argument("--list", action="store_true", help="name the cases, and run nothing")
    options = parser.parse_args()
    cases.use(cases.HERE.parent, options.profile)
    chosen, failed = cases.find(options.pattern), []
    if not chosen:
        parser.error(f"no benchmark matches {options.pattern!r}")
    if options.list:
        return print(*(case.title for case in chosen), sep="\n")
    for name, group in itertools.groupby(chosen, lambda case: case.name):
        records = _report(name, group)
        failed += [f"{name} {record['label']}" for record in records if record["failed"]]
        if options.save:
            _save(options.save, options.profile, records)
    print(f"{len(chosen)} cases, {len(failed)} failed", *failed, sep="\n")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())

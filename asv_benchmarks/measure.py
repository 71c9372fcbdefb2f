"""Print the figures of the working tree. asv's runner takes them, all in this one process."""

import argparse
import itertools
import json
import statistics
import sys
import traceback
from pathlib import Path

import suite

_ONCE = {"number": 1, "repeat": 1, "warmup_time": 0}


def _value(benchmark):
    """None if the case is skipped."""
    if benchmark.do_setup():
        return None
    try:
        result = benchmark.do_run()
    except NotImplementedError as reason:
        print(f"skipped: {reason}")
        return None
    finally:
        benchmark.do_teardown()
    return statistics.median(result["samples"]) if isinstance(result, dict) else float(result)


def _show(label, value, unit):
    inverse = f" (1 / {1 / value:.3g})" if unit == "time ratio" and 0 < value < 1 else ""
    print(f"    {label:48}{value:11.4g}  {unit}{inverse}", flush=True)


def _measure(name, cases, attributes):
    """Print the cases of one benchmark. Returns their values, and the titles that failed."""
    print(name, flush=True)
    values, failed = {}, []
    for title, case in cases:
        benchmark = suite.load(case, **attributes)
        try:
            value = _value(benchmark)
        except Exception:
            traceback.print_exc()
            failed.append(title)
            continue
        if value is not None:
            values[title] = value
            _show(title.removeprefix(name), value, benchmark.unit)
    if benchmark.unit == "time ratio" and len(values) > 1:
        _show("geometric mean", statistics.geometric_mean(values.values()), benchmark.unit)
    return values, failed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression")
    parser.add_argument("--profile", choices=suite.PROFILES, default="quick")
    parser.add_argument("--save", type=Path, help="write the figures to this JSON file")
    parser.add_argument("--list", action="store_true", help="name the cases, and run nothing")
    options = parser.parse_args()
    suite.use(suite.HERE.parent, options.profile)
    chosen, figures, failures = suite.find(options.pattern), {}, []
    if not chosen:
        parser.error(f"no benchmark matches {options.pattern!r}")
    if options.list:
        return print(*chosen, sep="\n")
    for name, cases in itertools.groupby(chosen.items(), lambda item: item[0].partition("(")[0]):
        values, failed = _measure(name, cases, _ONCE if options.profile == "tiny" else {})
        figures |= values
        failures += failed
    if options.save:
        options.save.write_text(json.dumps(figures, indent=1))
    skipped = len(chosen) - len(figures) - len(failures)
    print(f"{len(chosen)} cases, {skipped} skipped, {len(failures)} failed", *failures, sep="\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())

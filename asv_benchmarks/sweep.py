"""Time a random sample of public calls and kinds of input beside scikit-learn, worst first.

Where scikit-learn lacks a family, its full covariances stand in. Where it lacks a call, the
nearest thing that it has does, and the call is marked with a star.
"""

import argparse
import random
import re
import sys
import tempfile
import time
import warnings
from pathlib import Path

from benchmarks.common import (
    FAMILIES,
    LAYOUTS,
)
from contests import CALLS, COMPONENTS, ROWS, SCORING, WIDTHS, Contest, Point
from threadpoolctl import threadpool_limits

from fastmix.model.families import FAMILIES as ALL_FAMILIES


def _points(seed, pattern, most_work):
    rng = random.Random(seed)
    for _ in range(1_000_000):
        # The call and the rows come first, or the limit on work would favour the cheap ones.
        call, n = rng.choice(CALLS), rng.choice(ROWS)
        family = rng.choice(FAMILIES if rng.random() < 0.7 else list(ALL_FAMILIES))
        for _ in range(20):
            point = Point(call, family, n, *map(rng.choice, (LAYOUTS, WIDTHS, COMPONENTS)))
            if point.is_possible and point.work <= most_work and re.search(pattern, str(point)):
                yield point
                break


def _best(call, clock):
    """The least of up to twenty calls, in about a tenth of a second."""
    times = []
    while len(times) < 20 and sum(times) < 0.1:
        begin = clock()
        call()
        times.append(clock() - begin)
    return min(times)


def _goal(point):
    """How many times faster than scikit-learn a point should be."""
    if point.n >= 50_000 and point.call in SCORING and point.d <= 32:
        return 5
    return 2 if point.n >= 50_000 and point.call == "sample" else 1


def _measure(point, folder, options):
    clock, n_jobs = (time.process_time, 1) if options.cpu else (time.perf_counter, None)
    ours, theirs = Contest(point, folder, n_jobs).calls()
    ours()  # compiles
    seconds = _best(ours, clock)
    if not options.scaling:
        ratio = _best(theirs, clock) / seconds
        return ratio / _goal(point), f"{ratio:8.2f} times faster (goal {_goal(point)})", seconds
    larger = Contest(point._replace(n=10 * point.n), folder, n_jobs).calls()[0]
    larger()
    ratio = _best(larger, clock) / seconds
    return 11 / ratio, f"{ratio:8.2f} times the time (goal 11)", seconds


def _sweep(options, folder):
    results, end = [], time.monotonic() + options.seconds
    for point in _points(options.seed, options.pattern, options.work):
        if time.monotonic() > end:
            break
        grows = 10_000 <= point.n < 1_000_000 and point.call not in ("condition*", "save*", "load*")
        if options.scaling and not grows:
            continue
        try:
            margin, text, seconds = _measure(point, folder, options)
            results.append((margin, f"{text}{1e3 * seconds:10.2f} ms  {point}"))
        except Exception as error:
            print(f"{point}: {error!r:.150}", flush=True)
    return sorted(results)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="as points are printed; a regex")
    parser.add_argument("--seconds", type=float, default=120, help="the time budget")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--work", type=float, default=2e10, help="the largest point's operations")
    parser.add_argument("--show", type=int, default=30, help="how many points to print")
    parser.add_argument("--scaling", action="store_true", help="time ten times the rows instead")
    parser.add_argument("--cpu", action="store_true", help="one thread's CPU time, if busy")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1 if options.cpu else None):
        results = _sweep(options, Path(folder))
    print(*(text for _, text in results[: options.show]), sep="\n")
    missed = [text for margin, text in results if margin < 1 and "*" not in text]
    print(f"{len(results)} points, of which {len(missed)} without a star miss their goal")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())

"""Time a random sample of public calls and kinds of input beside scikit-learn, worst first.

Where scikit-learn lacks a family, its full covariances stand in. Where it lacks a call, the
nearest thing that it has does, and the call is marked with a star and listed last.
"""

import argparse
import os
import sys
import tempfile
import time
import warnings
from pathlib import Path

import suite


def _best(call, clock):
    """The least of up to twenty calls, in about a tenth of a second."""
    times = []
    while len(times) < 20 and sum(times) < 0.1:
        begin = clock()
        call()
        times.append(clock() - begin)
    return min(times)


def _measure(problem, options):
    """The margin by which a point meets its goal, a line about it, and the seconds spent timing."""
    point, clock = problem.point, time.process_time if options.cpu else time.perf_counter
    ours, other = problem.calls()
    ours()  # compiles
    if options.scaling:
        other = problem.with_rows(10 * point.n).calls()[0]
        other()
    begin, seconds = time.monotonic(), _best(ours, clock)
    ratio = _best(other, clock) / seconds
    if options.scaling:
        margin, words = 11 / ratio, "times the time (goal 11)"
    else:
        margin, words = ratio / point.goal, f"times faster (goal {point.goal})"
    return (
        margin,
        f"{ratio:8.2f} {words}{1e3 * seconds:10.2f} ms  {point}",
        time.monotonic() - begin,
    )


def _sweep(options, folder):
    from contests import Problem, points  # once the working tree is on the path

    results, left = [], options.seconds
    for point in points(options.seed, options.pattern, options.work):
        if left < 0:
            break
        if options.scaling and not point.can_grow:
            continue
        try:
            problem = Problem(point, folder, 1 if options.cpu else None)
            margin, text, spent = _measure(problem, options)
        except Exception as error:
            margin, text, spent = 0, f"{point}: {error!r:.150}", 0.2
        results.append((margin, text))
        left -= spent
    return sorted(results, key=lambda result: ("*" in result[1], result[0]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="as points are printed; a regex")
    parser.add_argument("--seconds", type=float, default=60, help="to spend on timing")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--work", type=float, default=2e10, help="the largest point's operations")
    parser.add_argument("--show", type=int, default=30, help="how many points to print")
    parser.add_argument("--scaling", action="store_true", help="time ten times the rows instead")
    parser.add_argument("--cpu", action="store_true", help="one thread's CPU time, if busy")
    options = parser.parse_args()
    suite.use(suite.HERE.parent, "quick")
    warnings.simplefilter("ignore")
    if options.cpu:
        os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", POLARS_MAX_THREADS="1")
    with tempfile.TemporaryDirectory() as folder:
        results = _sweep(options, Path(folder))
    print(*(text for _, text in results[: options.show]), sep="\n")
    missed = [text for margin, text in results if margin < 1 and "*" not in text]
    print(f"{len(results)} points, of which {len(missed)} without a star miss their goal")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())

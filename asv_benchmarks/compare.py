"""Compare two versions' time, memory and quality, and exit with 1 if the second is worse.

A machine's speed drifts by more than a regression worth catching. So both versions stay loaded,
and take turns at each benchmark, one call at a time. Only the ratio within each pair counts.
Whatever then looks worse is measured again, in new processes, until the evidence is clear.
"""

import argparse
import collections
import contextlib
import io
import itertools
import multiprocessing
import os
import subprocess
import sys
import tarfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import suite
from scipy import stats

BUILDS = suite.HERE / ".asv" / "builds"
FIRST_PAIRS, MORE_PAIRS, AGREEING_ROUNDS, MOST_ROUNDS = 14, 24, 3, 6
# A slow case gets fewer pairs in a round, and rounds beyond those that must agree need time left.
FEWEST_PAIRS, SECONDS_PER_CASE, DEADLINE = 6, 2, 480
# The chance, per test, of mistaking noise for a change.
RISK = 1e-3


def _git(*arguments):
    return subprocess.check_output(["git", "-C", suite.HERE.parent, *arguments])


def checkout(version):
    """A folder with that version of the package. Folders are kept, with their compiled code."""
    if Path(version, "fastmix").is_dir():
        return Path(version).resolve()
    folder = BUILDS / _git("rev-parse", f"{version}:fastmix").decode().strip()
    if not folder.exists():
        with tarfile.open(fileobj=io.BytesIO(_git("archive", version, "fastmix"))) as archive:
            archive.extractall(folder, filter="data")
    return folder


class Figure(NamedTuple):
    value: float
    unit: str
    allowance: tuple


class Trouble(NamedTuple):
    """Why a case gave no reading."""

    is_skip: bool
    reason: str


def checked_cases(pattern=""):
    """The cases of `Checked` classes that are timed, or whose unit has an allowance."""
    from benchmarks.common import Checked  # once the version is on the path
    from benchmarks.common.costs import UNITS

    def is_checked(benchmark):
        is_comparable = benchmark.type == "time" or UNITS.get(benchmark.unit)
        return is_comparable and isinstance(getattr(benchmark.func, "__self__", None), Checked)

    return suite.find(pattern, is_checked)


def _readings(case):
    """Yield a track's `Figure`, or the wall and CPU seconds of one call, without end."""
    from benchmarks.common.costs import UNITS

    benchmark = suite.load(case)
    if benchmark.do_setup():
        raise NotImplementedError("its setup skips it")
    try:
        while benchmark.type == "track":
            yield Figure(benchmark.do_run(), benchmark.unit, UNITS[benchmark.unit])
        while True:
            wall, cpu = time.perf_counter(), time.process_time()
            benchmark.func(*benchmark._current_params)
            yield time.perf_counter() - wall, time.process_time() - cpu
    finally:
        benchmark.do_teardown()


def _serve(pipe, tree, profile, pattern):
    """Answer each title with a reading. A case stays set up until another is asked for."""
    suite.use(tree, profile)
    found = checked_cases(pattern)
    pipe.send(list(found))
    for title, requests in itertools.groupby(iter(pipe.recv, None)):
        with contextlib.closing(_readings(found[title])) as readings:
            for _ in requests:
                try:
                    pipe.send(next(readings))
                except Exception as error:
                    pipe.send(Trouble(isinstance(error, NotImplementedError), repr(error)))


@contextlib.contextmanager
def _servers(trees, profile, pattern):
    """A pipe to a new process for each tree, and the titles of the cases."""
    context, pipes, processes = multiprocessing.get_context("spawn"), [], []
    for tree in trees:
        near, far = context.Pipe()
        arguments = far, tree, profile, pattern
        processes.append(context.Process(target=_serve, args=arguments, daemon=True))
        processes[-1].start()
        far.close()
        pipes.append(near)
    titles = [pipe.recv() for pipe in pipes]
    yield pipes, titles[0]
    for pipe, process in zip(pipes, processes):
        pipe.send(None)
        process.join()


def _log_ratios(pipes, title, n_pairs):
    """log(head / base) for each pair and each clock. The sides take turns to go first."""
    seconds, end = np.empty((n_pairs, 2, 2)), time.monotonic() + SECONDS_PER_CASE
    for pair in range(n_pairs):
        for side in (pair % 2, 1 - pair % 2):
            pipes[side].send(title)
            seconds[pair, side] = pipes[side].recv()
        if pair + 1 >= FEWEST_PAIRS and time.monotonic() > end:
            break
    return np.diff(np.log(seconds[: pair + 1] + 1e-9), axis=1)[:, 0]


def median_interval(values, risk):
    """The median of each column, between bounds that assume nothing about the noise."""
    rank = max(int(stats.binom.ppf(risk, len(values), 0.5)) - 1, 0)
    ordered = np.sort(values, axis=0)
    return ordered[rank], np.median(ordered, axis=0), ordered[-1 - rank]


def time_verdict(rounds, threshold):
    """One of "ok", "WORSE" and "unsure", from each round's log ratios.

    Wall time shows lost parallelism, and CPU time sees through a busy machine. Either can convict,
    but only if three sets of processes agree: luck in memory layout lasts as long as a process.
    """
    low, middle, high = median_interval(np.concatenate(rounds), RISK)
    limit = np.log(threshold)
    agreeing = sum(np.median(ratios, axis=0) > limit for ratios in rounds)
    if ((low > limit / 2) & (middle > limit) & (agreeing >= AGREEING_ROUNDS)).any():
        return "WORSE"
    return "ok" if ((middle < limit * 0.7) | (high < limit)).all() else "unsure"


def _judge(pipes, title, rounds, threshold):
    """Add a round to ``rounds``, and return the verdict so far with its figures."""
    for pipe in pipes:  # both sides set up and compile at once
        pipe.send(title)
    base, head = (pipe.recv() for pipe in pipes)
    if isinstance(head, Trouble):
        is_excused = head.is_skip and isinstance(base, Trouble)
        return "skipped" if is_excused else "WORSE", head.reason
    if isinstance(base, Trouble):
        return "new", f"the base gives {base.reason}"
    if isinstance(head, Figure):
        rounds.append(head.allowance.is_exceeded(base.value, head.value))
        # Threads can move a peak of memory, so a rise has to show twice.
        word = "ok" if not rounds[-1] else "WORSE" if len(rounds) > 1 else "unsure"
        return word, f"{base.value:.5g} to {head.value:.5g} {head.unit}"
    rounds.append(_log_ratios(pipes, title, MORE_PAIRS if rounds else FIRST_PAIRS))
    ratios = np.concatenate(rounds)
    wall, cpu = np.exp(np.median(ratios, axis=0))
    return time_verdict(rounds, threshold), f"wall {wall:.2f}, CPU {cpu:.2f}, {len(ratios)} pairs"


def compare(trees, pattern="", threshold=1.1, profile="quick"):
    """The verdict and the figures of each case, by its title."""
    # A pool that spins while it waits would take the cores from the other side.
    os.environ.update(OMP_WAIT_POLICY="passive", OPENBLAS_NUM_THREADS="1")
    rounds, verdicts, unsure = collections.defaultdict(list), {}, None
    end = time.monotonic() + DEADLINE
    for done in range(1, MOST_ROUNDS + 1):
        with _servers(trees, profile, pattern) as (pipes, titles):
            for title in unsure or titles:
                verdicts[title] = _judge(pipes, title, rounds[title], threshold)
        unsure = [title for title, (word, _) in verdicts.items() if word == "unsure"]
        if not unsure or (done >= AGREEING_ROUNDS and time.monotonic() > end):
            break
        print(f"{len(unsure)} of {len(verdicts)} cases are undecided.", file=sys.stderr)
    return verdicts


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("base", help="a commit, or a folder that holds fastmix/")
    parser.add_argument("head", nargs="?", default=suite.HERE.parent, help="or the working tree")
    parser.add_argument("--bench", default="", help="a regular expression")
    parser.add_argument("--threshold", type=float, default=1.1, help="the time ratio that fails")
    parser.add_argument("--profile", choices=suite.PROFILES, default="quick")
    options = parser.parse_args()
    trees = [checkout(options.base), checkout(options.head)]
    verdicts = compare(trees, options.bench, options.threshold, options.profile)
    if not verdicts:
        parser.error(f"no checked benchmark matches {options.bench!r}")
    for title, (word, figures) in verdicts.items():
        print(f"{word:8}{title:72} {figures}")
    worse = sum(word == "WORSE" for word, _ in verdicts.values())
    print(f"{worse} of {len(verdicts)} got worse.")
    return 1 if worse else 0


if __name__ == "__main__":
    sys.exit(main())

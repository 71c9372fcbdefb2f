"""Compare the speed of two versions, and exit with 1 if the second is slower.

A machine's speed drifts by more than a regression worth catching. So both versions stay loaded,
and take turns at each benchmark, one call at a time. Only the ratio within each pair counts.
Whatever then looks slower is measured again, in new processes, until the evidence is clear.
"""

import argparse
import collections
import contextlib
import io
import multiprocessing
import os
import re
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import cases
import numpy as np
from scipy import stats

BUILDS = cases.HERE / ".asv" / "builds"
FIRST_PAIRS, MORE_PAIRS, MOST_ROUNDS = 14, 24, 6
# The chance, per test, of mistaking noise for a change.
RISK = 1e-3


def _git(*arguments):
    return subprocess.check_output(["git", "-C", cases.HERE.parent, *arguments])


def checkout(version):
    """A folder with that version of the package. Folders are kept, with their compiled code."""
    if Path(version, "fastmix").is_dir():
        return Path(version).resolve()
    folder = BUILDS / _git("rev-parse", f"{version}:fastmix").decode().strip()
    if not folder.exists():
        with tarfile.open(fileobj=io.BytesIO(_git("archive", version, "fastmix"))) as archive:
            archive.extractall(folder, filter="data")
    return folder


def _serve(pipe, tree, profile):
    """Answer each case's title with the wall and CPU seconds of one call, or with its error."""
    cases.use(tree, profile)
    found, ready = {case.title: case for case in cases.find(r"^throughput\..*\.time_")}, {}
    pipe.send(list(found))
    with contextlib.ExitStack() as stack:
        for title in iter(pipe.recv, None):
            try:
                if title not in ready:
                    ready[title] = stack.enter_context(found[title].prepared())
                wall, cpu = time.perf_counter(), time.process_time()
                ready[title]()
                pipe.send((time.perf_counter() - wall, time.process_time() - cpu))
            except Exception as error:
                pipe.send(repr(error))


@contextlib.contextmanager
def _servers(trees, profile):
    """A pipe to a new process for each tree, and the titles of the cases."""
    context, pipes, processes = multiprocessing.get_context("spawn"), [], []
    for tree in trees:
        near, far = context.Pipe()
        processes.append(context.Process(target=_serve, args=(far, tree, profile), daemon=True))
        processes[-1].start()
        far.close()
        pipes.append(near)
    titles = [pipe.recv() for pipe in pipes]
    yield pipes, titles[0]
    for pipe, process in zip(pipes, processes):
        pipe.send(None)
        process.join()


def _warm(pipes, title):
    """Set up and compile on both sides at once. Whether the base can run this case."""
    for pipe in pipes:
        pipe.send(title)
    base, head = (pipe.recv() for pipe in pipes)
    if isinstance(base, str):
        print(f"{title}: skipped, as the base gives {base}")
    elif isinstance(head, str):
        sys.exit(f"{title}: ran before, and now gives {head}")
    return not isinstance(base, str)


def _log_ratios(pipes, title, n_pairs):
    """log(head / base) for each pair and each clock. The sides take turns to go first."""
    seconds = np.empty((n_pairs, 2, 2))
    for pair in range(n_pairs):
        for side in (pair % 2, 1 - pair % 2):
            pipes[side].send(title)
            seconds[pair, side] = pipes[side].recv()
    return np.diff(np.log(seconds + 1e-9), axis=1)[:, 0]


def median_interval(values, risk):
    """The median of each column, between bounds that assume nothing about the noise."""
    rank = max(int(stats.binom.ppf(risk, len(values), 0.5)) - 1, 0)
    ordered = np.sort(values, axis=0)
    return ordered[rank], np.median(ordered, axis=0), ordered[-1 - rank]


def verdict(rounds, threshold):
    """One of "ok", "SLOWER" and "unsure", from each round's log ratios.

    Wall time shows lost parallelism, and CPU time sees through a busy machine. Either can convict,
    but only if three sets of processes agree: luck in memory layout lasts as long as a process.
    """
    low, middle, high = median_interval(np.concatenate(rounds), RISK)
    limit = np.log(threshold)
    agreeing = sum(np.median(ratios, axis=0) > limit for ratios in rounds)
    if ((low > limit / 2) & (middle > limit) & (agreeing >= 3)).any():
        return "SLOWER"
    return "ok" if ((middle < limit * 0.7) | (high < limit)).all() else "unsure"


def compare(trees, pattern="", threshold=1.1, profile="quick"):
    """Print a table, and return the titles of the cases that got slower."""
    # A pool that spins while it waits would take the cores from the other side.
    os.environ.update(OMP_WAIT_POLICY="passive", OPENBLAS_NUM_THREADS="1")
    rounds, unsure = collections.defaultdict(list), None
    for n_pairs in [FIRST_PAIRS] + [MORE_PAIRS] * (MOST_ROUNDS - 1):
        with _servers(trees, profile) as (pipes, titles):
            for title in unsure or filter(re.compile(pattern).search, titles):
                if _warm(pipes, title):
                    rounds[title].append(_log_ratios(pipes, title, n_pairs))
        verdicts = {title: verdict(ratios, threshold) for title, ratios in rounds.items()}
        unsure = [title for title, word in verdicts.items() if word == "unsure"]
        if not unsure:
            break
        print(f"{len(unsure)} of {len(verdicts)} cases are undecided.", file=sys.stderr)
    if not rounds:
        sys.exit("No benchmark ran.")
    print(f"{'head / base':60}  wall   CPU pairs")
    for title, word in verdicts.items():
        ratios = np.concatenate(rounds[title])
        wall, cpu = np.exp(np.median(ratios, axis=0))
        print(f"{title:60}{wall:6.2f}{cpu:6.2f}{len(ratios):6}  {word}")
    return [title for title, word in verdicts.items() if word == "SLOWER"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("base", help="a commit, or a folder that holds fastmix/")
    parser.add_argument("head", nargs="?", default=cases.HERE.parent, help="or the working tree")
    parser.add_argument("--bench", default="", help="a regular expression")
    parser.add_argument("--threshold", type=float, default=1.1, help="the ratio that fails")
    parser.add_argument("--profile", choices=cases.PROFILES, default="quick")
    options = parser.parse_args()
    trees = [checkout(options.base), checkout(options.head)]
    slower = compare(trees, options.bench, options.threshold, options.profile)
    print(f"{len(slower)} got slower.")
    return 1 if slower else 0


if __name__ == "__main__":
    sys.exit(main())

"""Build the HTML dashboard over a range of commits. Other arguments go on to ``asv run``."""

import argparse
import os
import subprocess
import sys

from cases import HERE, PROFILES


def asv(*arguments):
    return subprocess.run([sys.executable, "-m", "asv", *arguments], cwd=HERE).returncode


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commits", help="a range as git log takes it, such as HEAD~3..HEAD")
    parser.add_argument("--profile", choices=PROFILES, default="quick")
    options, others = parser.parse_known_args()
    os.environ["FASTMIX_PROFILE"] = options.profile
    asv("machine", "--yes")
    # An old commit may fail benchmarks of features that came later. The rest is still published.
    status = asv("run", options.commits, "--show-stderr", *others)
    return asv("publish") or status


if __name__ == "__main__":
    sys.exit(main())

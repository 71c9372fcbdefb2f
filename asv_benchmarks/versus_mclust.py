"""Time an EM iteration of each of the 14 families in mclust's me() and in fastmix.

It needs Rscript and the R package mclust (in Debian, r-cran-mclust). Both start from one partition.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from benchmarks.common import CODES, overlapping, per_iteration

import fastmix

# A long fit less a short one, as for fastmix. mclust's inner iterations keep their defaults.
_R = """
suppressMessages(library(mclust))
given <- commandArgs(TRUE)
table <- matrix(readBin(given[1], "double", file.size(given[1]) / 8), ncol = 9, byrow = TRUE)
X <- table[, -9]
z <- unmap(table[, 9])
fit <- function(code, steps) {
  control <- emControl(tol = c(0, sqrt(.Machine$double.eps)), itmax = c(steps, 1000))
  seconds <- system.time(found <- me(data = X, modelName = code, z = z, control = control))
  stopifnot(is.finite(found$loglik), abs(attr(found, "info")[[1]]) == steps)
  seconds[["elapsed"]]
}
steps <- as.integer(given[2])
for (code in given[-(1:2)]) cat((fit(code, 1 + steps) - fit(code, 1)) / steps, "\\n")
"""


def mclust_iterations(X, labels, steps):
    with tempfile.TemporaryDirectory() as folder:
        script, rows = Path(folder, "me.R"), Path(folder, "rows")
        script.write_text(_R)
        np.c_[X, labels].tofile(rows)
        output = subprocess.check_output(["Rscript", script, rows, str(steps), *CODES], text=True)
    return [float(word) for word in output.split()]


def fastmix_iteration(X, labels, code):
    options = {"covariance_type": code, "init_params": labels, "tol": 0}
    return per_iteration(lambda steps: fastmix.GaussianMixture(8, max_iter=steps, **options).fit(X))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--steps", type=int, default=5, help="the iterations timed in mclust")
    options = parser.parse_args()
    X = overlapping(options.rows, 8, 8)
    labels = (X[:, :3] > np.median(X[:, :3], axis=0)) @ [1, 2, 4]
    print("| Family | mclust, ms | fastmix, ms | Times faster |\n|---|---|---|---|")
    for code, theirs in zip(CODES, mclust_iterations(X, labels, options.steps)):
        ours = fastmix_iteration(X, labels, code)
        print(f"| {code} | {1e3 * theirs:.0f} | {1e3 * ours:.1f} | {theirs / ours:.0f} |")


if __name__ == "__main__":
    main()

"""
A file larger than memory
=========================

EM needs only sums over the rows, so it can read a file piece by piece. This simulated file has 48
MB, so that the page builds quickly. No step holds all of its rows, and the same code fits a file of
any size. :doc:`/large-data` covers Parquet, HDF5, Zarr, Dask and streams.
"""

import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import fastmix

folder = tempfile.TemporaryDirectory()
path = Path(folder.name) / "rows.bin"

rng = np.random.default_rng(0)
centres = np.array([[0, 0, 0], [6, 0, 2], [0, 7, 4], [7, 7, -3]])
with path.open("wb") as file:  # sorted by group, as files often are
    for group in np.repeat([0, 1, 2, 3], [10, 6, 3, 1]):
        rng.normal(centres[group], 1, (100_000, 3)).tofile(file)

# %%
# Give ``fit`` a function that yields the chunks. It is called again for each pass.


def chunks():
    with path.open("rb") as file:
        while block := file.read(100_000 * 3 * 8):
            yield np.frombuffer(block).reshape(-1, 3)


model = fastmix.GaussianMixture(4, random_state=0).fit(chunks)

# %%
# Labels take memory for each row, so use them chunk by chunk. The plot draws a sample.

sizes = sum(np.bincount(model.predict(chunk), minlength=4) for chunk in chunks())
for size, mean in zip(sizes, model.means_):
    print(f"{size:9,} rows around {mean.round(2)}")

fastmix.plot.ellipses(model, chunks, [0, 1])
plt.show()
folder.cleanup()

"""Describe the colours of a photograph with 16 Gaussians."""

import time

import numpy as np
from sklearn.datasets import load_sample_image

import fastmix

pixels = load_sample_image("china.jpg").reshape(-1, 3)
print(f"Fitting {len(pixels):,} pixels. The first fit on a machine compiles the kernels.")

for attempt in ("first", "second"):
    begin = time.perf_counter()
    model = fastmix.GaussianMixture(16, random_state=0).fit(pixels)
    print(f"The {attempt} fit took {time.perf_counter() - begin:.2f} s.")

print(f"Converged: {model.converged_}. Log-likelihood: {model.score(pixels):.3f} nats per pixel.")
print("\ncolour    share  spread")
for k in np.argsort(-model.weights_):
    colour = bytes(model.means_[k].round().astype(np.uint8)).hex()
    spread = np.sqrt(np.trace(model.covariances_[k]) / 3)
    print(f"#{colour} {model.weights_[k]:7.1%} {spread:7.1f}")

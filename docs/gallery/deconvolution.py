"""
Deconvolve a catalogue
======================

This simulated catalogue holds the velocities of stars: a broad disc, a thin stream and a tight
cluster. Each star has its own measurement errors, which are mostly wider than the stream and the
cluster. Given :doc:`those errors </errors>`, the mixture describes the true velocities.
"""

import matplotlib.pyplot as plt
import numpy as np

import fastmix

rng = np.random.default_rng(0)
disc = rng.normal([0, 0], [30, 20], (6000, 2))
stream = rng.multivariate_normal([-30, -35], [[200, 96], [96, 50]], 2500)
cluster = rng.normal([35, 25], 2, (1500, 2))
truth = np.vstack([disc, stream, cluster])

errors = rng.uniform(2, 10, truth.shape)  # standard deviations, in km/s
X = rng.normal(truth, errors)

plain = fastmix.GaussianMixture(3, random_state=0).fit(X)
model = fastmix.GaussianMixture(3, random_state=0).fit(X, error_covariances=errors**2)

covariances = {
    "true": np.array([np.cov(part.T) for part in (disc, stream, cluster)]),
    "ignoring the errors": plain.covariances_[np.argsort(-plain.weights_)],
    "deconvolved": model.covariances_[np.argsort(-model.weights_)],
}
print("Least width of the disc, the stream and the cluster, in km/s")
for name, matrices in covariances.items():
    print(f"{name:20}", np.sqrt(np.linalg.eigvalsh(matrices)[:, 0]).round(1))

# %%
# ``sample`` draws from the distribution of the true velocities.

tables = {"True": truth, "Observed": X, "Drawn from the deconvolved fit": model.sample(len(X))[0]}
figure, panels = plt.subplots(1, 3, figsize=(10, 3.3), sharey=True, layout="constrained")
for panel, (title, table) in zip(panels, tables.items()):
    panel.scatter(*table.T, s=1, alpha=0.3)
    panel.set(title=title, xlabel="U (km/s)", xlim=(-90, 90), ylim=(-75, 75))
panels[0].set_ylabel("V (km/s)")
plt.show()

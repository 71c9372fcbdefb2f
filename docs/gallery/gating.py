"""
Gate cells, with a background and merging
=========================================

Gating divides a cytometer's events into populations. These simulated events have the two usual
troubles: debris that belongs to no population, and populations that are not Gaussian. A
:doc:`background </outliers>` takes the debris, and :doc:`merging </merging>` joins the components
that make up each population.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.metrics import adjusted_rand_score

import fastmix

rng = np.random.default_rng(0)
angle = rng.normal(0.8, 0.4, 6000)
curved = rng.normal(5 * np.c_[np.cos(angle), np.sin(angle)] + 3, 0.25)
skewed = 1.5 + rng.gamma(4, 0.25, (9000, 2))
rare = rng.normal([9, 9], 0.25, (400, 2))
debris = rng.uniform(0, 11, (1500, 2))

X = np.vstack([curved, skewed, rare, debris])
truth = np.repeat([0, 1, 2, -1], [len(curved), len(skewed), len(rare), len(debris)])

# %%
# Give the mixture more components than there are populations. Debris gets the label -1.

plain = fastmix.GaussianMixture(3, random_state=0).fit(X)
mixture = fastmix.GaussianMixture(8, background=True, random_state=0)
merged = fastmix.MergedMixture(mixture, n_clusters=3).fit(X)
print(f"Debris: {merged.estimator_.background_weight_:.1%} fitted, {np.mean(truth < 0):.1%} true")

models = {"Three Gaussians": plain, "Eight and a background": merged.estimator_, "Merged": merged}
figure, panels = plt.subplots(1, 3, figsize=(10, 3.7), sharey=True, layout="constrained")
for panel, (title, model) in zip(panels, models.items()):
    labels = model.predict(X)
    panel.scatter(*X[labels < 0].T, s=1, color="lightgrey")
    panel.scatter(*X[labels >= 0].T, s=1, c=plt.colormaps["tab10"](labels[labels >= 0]))
    agreement = adjusted_rand_score(truth, labels)
    panel.set(title=f"{title}\nadjusted Rand index {agreement:.2f}", xlabel="marker 1")
panels[0].set_ylabel("marker 2")
plt.show()

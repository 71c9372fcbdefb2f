"""
Cluster wide vectors
====================

An image of a digit is a row of 64 pixels. A full covariance would have 2,080 parameters, for about
130 training rows of each digit, and a diagonal one ignores that neighbouring pixels vary together.
A :doc:`low-rank covariance </low-rank>` keeps a few directions for each cluster. Embeddings and
spectra are fitted in the same way.

The digits are by Alpaydin and Kaynak, from the UCI repository by way of scikit-learn.
"""

import matplotlib.pyplot as plt
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import train_test_split

from fastmix import GaussianMixture

X, X_new, _, digits_new = train_test_split(*load_digits(return_X_y=True), random_state=0)

diagonal = GaussianMixture(10, covariance_type="diag", random_state=0).fit(X)
low_rank = GaussianMixture(10, covariance_type="low_rank", n_factors=4, random_state=0).fit(X)

print("On new rows  log-likelihood  adjusted Rand index")
for model in (diagonal, low_rank):
    agreement = adjusted_rand_score(digits_new, model.predict(X_new))
    print(f"{model.covariance_type:11} {model.score(X_new):15.1f} {agreement:20.2f}")

k_means = KMeans(10, random_state=0).fit(X)  # a strong baseline here, though it gives no density
print(f"{'k-means':27} {adjusted_rand_score(digits_new, k_means.predict(X_new)):20.2f}")

# %%
# The factors show how the members of a cluster differ. The middle row has the means, and the others
# lie two standard deviations along each cluster's strongest factor.

figure, panels = plt.subplots(3, 10, figsize=(9, 3), layout="constrained")
for row, step in zip(panels, [-2, 0, 2]):
    for panel, image in zip(row, low_rank.means_ + step * low_rank.loadings_[:, :, 0]):
        panel.imshow(image.reshape(8, 8), cmap="gray_r", vmin=0, vmax=16)
        panel.axis("off")
plt.show()

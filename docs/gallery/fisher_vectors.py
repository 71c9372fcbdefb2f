"""
A vocabulary for Fisher vectors
===============================

A Fisher vector turns a set of local descriptors into one vector of fixed length, for a linear
classifier. It says how the set departs from a *vocabulary*, which is a diagonal mixture of all the
descriptors (Perronnin, Sánchez and Mensink 2010). Here each image of a digit is a set of 25
patches.

The digits are by Alpaydin and Kaynak, from the UCI repository by way of scikit-learn.
"""

import matplotlib.pyplot as plt
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.linear_model import RidgeClassifier
from sklearn.preprocessing import normalize

import fastmix

digits = load_digits()
patches = sliding_window_view(digits.images, (4, 4), axis=(1, 2)).reshape(-1, 16)
image_of_patch = np.repeat(np.arange(len(digits.images)), 25)
n_train = 1000
is_training = image_of_patch < n_train

pca = PCA(8).fit(patches[is_training])
descriptors = pca.transform(patches)
model = fastmix.GaussianMixture(16, covariance_type="diag", random_state=0)
model.fit(descriptors[is_training])

figure, panels = plt.subplots(2, 8, figsize=(8, 2.4), layout="constrained")
figure.suptitle("The mean patch of each component")
for panel, patch in zip(panels.flat, pca.inverse_transform(model.means_)):
    panel.imshow(patch.reshape(4, 4), cmap="gray_r", vmin=0, vmax=16)
    panel.set(xticks=[], yticks=[])
plt.show()

# %%
# One pass gives the :doc:`statistics of every image </groups>`. The Fisher vector is the gradient
# of the image's log-likelihood in the means and the standard deviations, which follows from them.

sums = model.mixture_.statistics(descriptors, groups=image_of_patch)
counts = sums.counts[..., None]  # (images, K, 1)
shifts = (sums.means - model.means_) / np.sqrt(model.covariances_)

by_mean = counts * shifts
by_spread = (sums.scatter / model.covariances_ + counts * (shifts**2 - 1)) / np.sqrt(2)
gradients = np.concatenate([by_mean, by_spread], axis=2) / np.sqrt(model.weights_)[:, None]
fisher = gradients.reshape(len(gradients), -1)

# %%
# Compare it with the counts alone, which are a bag of words. Both get the usual signed square root
# and unit length.

for name, features in {"Counts": sums.counts, "Fisher vectors": fisher}.items():
    features = normalize(np.sign(features) * np.sqrt(np.abs(features)))
    classifier = RidgeClassifier().fit(features[:n_train], digits.target[:n_train])
    accuracy = classifier.score(features[n_train:], digits.target[n_train:])
    print(f"{name}: {features.shape[1]} features, {accuracy:.1%} of new images right")

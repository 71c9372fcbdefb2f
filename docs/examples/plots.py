"""Draw the five pictures of fastmix.plot, on the iris data."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_iris

import fastmix
from fastmix import plot

X = load_iris(as_frame=True).data
plt.rcParams.update({"figure.figsize": (6, 3.8), "savefig.dpi": 80})

model = fastmix.MixtureSearch(3, ["EEE", "VEV", "VVV"], random_state=0).fit(X)
plot.ellipses(model, X, ["sepal length (cm)", "petal width (cm)"]).figure.savefig("ellipses.png")
plot.pairs(model, X)[0, 0].figure.savefig("pairs.png")
plot.density(model, X, "petal length (cm)").figure.savefig("density.png")

search = fastmix.MixtureSearch(range(1, 6), random_state=0).fit(X)
plot.criterion(search).figure.savefig("criterion.png")

ax = None
for accelerate in (False, True):
    options = {"init_params": "random", "accelerate": accelerate, "random_state": 0}
    ax = plot.convergence(fastmix.GaussianMixture(3, **options).fit(X), ax=ax)
ax.legend(["plain EM", "accelerated"])
ax.figure.savefig("convergence.png")

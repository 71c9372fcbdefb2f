"""
Tutorial
========

This page fits a first mixture, and uses it to cluster rows, to score them and to draw new ones.

Install
-------

In a clone of the repository, with Python 3.11 or later:

.. code-block:: bash

   pip install ".[examples]"
   python docs/gallery/tutorial.py

The extra adds matplotlib, pandas and Pillow. The first fit on a machine compiles for some seconds,
and later processes read the result from disk.

Look at the data
----------------

Here are two measurements of 178 Italian wines (Forina and others, from the UCI repository by way of
scikit-learn). The wines come from three cultivars, which the model will not be told.
"""

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.datasets import load_wine

import fastmix

wines, cultivar = load_wine(return_X_y=True, as_frame=True)
X = wines[["alcohol", "flavanoids"]]
ax = X.plot.scatter("alcohol", "flavanoids", color="grey")

# %%
# Fit a mixture
# -------------
#
# A mixture says that each row comes from one of K Gaussians, its *components*. Fitting finds each
# one's weight, mean and covariance. ``X`` can be a frame or an array, and needs no scaling.

model = fastmix.GaussianMixture(3, random_state=0).fit(X)
print(pd.DataFrame(model.means_, columns=X.columns).assign(weight=model.weights_).round(2))

ax = fastmix.plot.ellipses(model, X)

# %%
# Each ellipse holds 95% of its component.
#
# Cluster the rows
# ----------------
#
# ``predict`` gives each row's likeliest component. The components' numbers are arbitrary, so
# compare them with the cultivars in a table. Two columns do not part them fully.

print(pd.crosstab(cultivar, model.predict(X), rownames=["cultivar"], colnames=["component"]))

# %%
# ``predict_proba`` says how sure the model is, and ``score_samples`` gives the log density, which
# is low for a row that is unlike the others. Of these new wines, the first is typical, the second
# lies between components, and the third is far from all of them.

new = pd.DataFrame({"alcohol": [13.7, 13.0, 15.5], "flavanoids": [3.0, 2.5, 0.2]})
chances = pd.DataFrame(model.predict_proba(new)).add_prefix("component ")
print(new.join(chances).assign(log_density=model.score_samples(new)).round(2))

# %%
# Choose the number of components
# -------------------------------
#
# K is seldom known. :class:`~fastmix.MixtureSearch` tries several, and keeps the lowest BIC, a
# score that charges for each parameter. Here it also compares three :doc:`families </selection>` of
# covariances: one matrix for all components, a diagonal one for each, and a full one for each.

search = fastmix.MixtureSearch(range(1, 7), ["tied", "diag", "full"], random_state=0).fit(X)
print(search.best_params_)

ax = fastmix.plot.criterion(search)

# %%
# Draw new rows
# -------------
#
# Rows drawn from a good model look like the data.

drawn, _ = model.sample(len(X))

figure, panels = plt.subplots(1, 2, figsize=(8, 3.5), sharex=True, sharey=True, layout="tight")
X.plot.scatter("alcohol", "flavanoids", color="grey", title="Measured", ax=panels[0])
panels[1].scatter(*drawn.T, s=20)
panels[1].set(title="Drawn from the model", xlabel="alcohol")
plt.show()

# %%
# Next
# ----
#
# - The :doc:`gallery <index>` has whole jobs to copy from.
# - The :doc:`guide </guide>` covers weights, covariance types, starts and stops.
# - :doc:`/storage` shows how to save a model, and :doc:`/large-data` how to fit files and streams.

# sphinx_gallery_thumbnail_number = 2

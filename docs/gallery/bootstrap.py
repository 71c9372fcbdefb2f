"""
Standard errors by the bootstrap
================================

How well do 178 wines fix the two peaks in their flavanoid content? Draw many tables of 178 from
them, with replacement, and fit each. The spread of a parameter over those fits is its standard
error. :doc:`GroupedMixture </groups>` fits all the tables in one call.

The wines are by Forina and others, from the UCI repository by way of scikit-learn.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.datasets import load_wine

from fastmix import GaussianMixture, GroupedMixture, plot

X = load_wine(as_frame=True).data[["flavanoids"]].to_numpy()
resamples = np.random.default_rng(0).choice(X, (500, len(X)))  # (500, 178, 1)

model = GaussianMixture(2, random_state=0).fit(X)
refits = GroupedMixture(GaussianMixture(2, random_state=0)).fit(resamples)

# %%
# Components have no fixed order, so match them before you compare fits. In one column, sorting by
# the mean does that.


def parameters(fit):
    """One row for each fit, with the lower component first."""
    values = {"weight": fit.weights_, "mean": fit.means_, "sd": np.sqrt(fit.covariances_)}
    order = fit.means_.reshape(-1, 2).argsort(axis=1)
    tables = {
        name: pd.DataFrame(np.take_along_axis(value.reshape(-1, 2), order, axis=1))
        for name, value in values.items()
    }
    return pd.concat(tables, axis=1).rename(columns={0: "low", 1: "high"})


draws = parameters(refits)
summary = {
    "estimate": parameters(model).iloc[0],
    "standard error": draws.std(),
    "2.5%": draws.quantile(0.025),
    "97.5%": draws.quantile(0.975),
}
print(pd.DataFrame(summary).round(3))

figure, panels = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
plot.density(model, X, 0, ax=panels[0])
panels[0].set(title="The fit", xlabel="flavanoids")
panels[1].scatter(draws["mean", "low"], draws["mean", "high"], s=6)
panels[1].set(title="500 refits", xlabel="lower mean", ylabel="higher mean")
plt.show()

# %%
# Some refits settle on a second solution, with a wider lower peak. So the intervals are lopsided,
# and say more than the standard errors do.

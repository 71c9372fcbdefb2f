"""
Find anomalies, and the column to blame
=======================================

A simulated pump reports its speed, flow and power. A faulty sensor gives a value that is ordinary
by itself, but does not go with the other two. So no limit on a single column can catch it.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import fastmix

rng = np.random.default_rng(0)


def readings(n):
    load = rng.uniform(0.4, 1, n)
    exact = pd.DataFrame({"speed": 3000 * load, "flow": 80 * load, "power": 15 * load**3})
    return exact + rng.normal(0, [20, 1, 0.15], (n, 3))


history, today = readings(20_000), readings(2000)
broken = rng.choice(today.columns, 60)  # the first 60 rows each get one value from another time
for row, column in enumerate(broken):
    today.loc[row, column] = rng.choice(history[column])

# %%
# Fit the healthy history, and raise an alarm below the density that 99.9% of it exceeds. A wrong
# value that happens to be near the right one goes unseen.

model = fastmix.GaussianMixture(8, random_state=0).fit(history)
threshold = np.quantile(model.score_samples(history), 0.001)
alarms = today[model.score_samples(today) < threshold]
is_fault = alarms.index < len(broken)
print(f"Found {is_fault.sum()} of {len(broken)} faults. False alarms: {(~is_fault).sum()}.")

# %%
# The column to blame is the one without which the row looks most ordinary. ``marginal`` gives the
# mixture of the other columns. Densities in different units cannot be compared, so each is measured
# from its median in the history.


def ordinariness_without(column):
    others = history.columns.drop(column).tolist()
    mixture = model.mixture_.marginal(others)
    return mixture.log_prob(alarms[others]) - np.median(mixture.log_prob(history[others]))


blamed = today.columns[np.argmax([ordinariness_without(name) for name in today], axis=0)]
truth = broken[alarms.index[is_fault]]
print(pd.crosstab(truth, blamed[is_fault], rownames=["broken"], colnames=["blamed"]))

figure, panels = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained")
for panel, y in zip(panels, ["flow", "power"]):
    panel.scatter("speed", y, data=today, s=4, color="lightgrey", label="all rows")
    for name in today:
        panel.scatter("speed", y, data=alarms[blamed == name], s=20, label=f"{name} is blamed")
    panel.set(xlabel="speed (rpm)", ylabel=y)
panels[1].legend(loc="upper left", bbox_to_anchor=(1, 1))
plt.show()

"""
One mixture for each gene
=========================

Which genes are switched on in some samples and off in others? This simulated table has the log
expression of 500 genes in 200 samples, and the first 50 genes have two states.
:doc:`GroupedMixture </groups>` chooses between one and two components for every gene, in one call.
"""

import matplotlib.pyplot as plt
import numpy as np

from fastmix import GroupedMixture, MixtureSearch, plot

rng = np.random.default_rng(0)
n_genes, n_samples = 500, 200
has_two_states = np.arange(n_genes) < 50
is_on = rng.random((n_genes, n_samples)) < rng.uniform(0.2, 0.8, (n_genes, 1))
jump = has_two_states[:, None] * rng.uniform(1.5, 3, (n_genes, 1))
expression = rng.normal(rng.uniform(2, 10, (n_genes, 1)) + jump * is_on, 0.5)

tables = expression[..., None]  # for each gene, 200 rows of one column
model = GroupedMixture(MixtureSearch([1, 2], "full", random_state=0)).fit(tables)

is_found = model.best_params_["n_components"] == 2
print(f"Two components for {is_found[has_two_states].sum()} of the 50 genes with two states,")
print(f"and for {is_found[~has_two_states].sum()} of the 450 with one.")

# %%
# ``model[gene]`` is an ordinary fitted estimator.

figure, panels = plt.subplots(2, 3, figsize=(9, 4.5), layout="constrained")
for panel, gene in zip(panels.flat, [0, 1, 2, 50, 51, 52]):
    plot.density(model[gene], tables[gene], 0, ax=panel)
    panel.set(title=f"gene {gene}", xlabel="log expression")
plt.show()

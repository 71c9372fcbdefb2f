"""Two components on four clusters: joint EM spends them on x, and CEM on y."""

import matplotlib.pyplot as plt
import numpy as np

from fastmix import ConditionalMixture

rng = np.random.default_rng(0)
rows = rng.choice([-1, 1], (4400, 2)) * [6, 1.5] + 0.5 * rng.normal(size=(4400, 2))
train, test = rows[:400], rows[400:]
x_grid, y_grid = np.meshgrid(np.linspace(-8, 8, 160), np.linspace(-4, 4, 120))

figure, panels = plt.subplots(1, 2, figsize=(8, 3), sharey=True, layout="constrained")
for panel, objective in zip(panels, ["joint", "conditional"]):
    model = ConditionalMixture(2, objective=objective, random_state=0)
    model.fit(train[:, :1], train[:, 1])
    density = np.exp(model.log_prob(x_grid.reshape(-1, 1), y_grid.ravel())).reshape(x_grid.shape)
    levels = np.linspace(0, 0.5, 11)
    shading = panel.contourf(x_grid, y_grid, density, levels, cmap="Blues", extend="max")
    panel.scatter(*train.T, s=4, color="darkorange", linewidths=0)
    score = model.log_prob(test[:, :1], test[:, 1]).mean()
    panel.set_title(f'objective="{objective}"\nheld-out log p(y | x) = {score:.2f}', fontsize=10)
    panel.set_xlabel("x")
panels[0].set_ylabel("y")
figure.colorbar(shading, label="p(y | x)")
figure.savefig("four_clusters.png", dpi=100)

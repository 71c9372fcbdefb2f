"""
Segment a photograph
====================

Each pixel is a row of three colours, and its likeliest component is its segment. The bytes are
fitted as they are, with no conversion or sampling.

The photograph comes with scikit-learn. It is by danielbuechele on Flickr, under CC BY 2.0.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_sample_image

import fastmix

photograph = load_sample_image("china.jpg")
pixels = photograph.reshape(-1, 3)

model = fastmix.GaussianMixture(6, random_state=0).fit(pixels)
segments = model.predict(pixels).reshape(photograph.shape[:2])
print(f"{len(pixels):,} pixels, in segments with the shares {model.weights_.round(2)}")

pictures = {
    "Photograph": photograph,
    "Segments": plt.colormaps["tab10"](segments),
    "Each segment in its mean colour": model.means_[segments] / 255,
}
figure, panels = plt.subplots(1, 3, figsize=(10, 2.6), layout="constrained")
for panel, (title, picture) in zip(panels, pictures.items()):
    panel.imshow(picture)
    panel.set_title(title)
    panel.axis("off")
plt.show()

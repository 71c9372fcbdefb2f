"""The data sets and values in data/mclust."""

import json
from pathlib import Path

import numpy as np

_FOLDER = Path(__file__).parent / "data" / "mclust"
VALUES = json.loads((_FOLDER / "values.json").read_text())
DATA = {name: np.loadtxt(_FOLDER / f"{name}.csv", delimiter=",", skiprows=1) for name in VALUES}
CODES = list(VALUES["iris"]["models"])

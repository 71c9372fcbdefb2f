"""What all the pictures share."""

from ..kernels import Array

try:
    import matplotlib
    from matplotlib import pyplot
    from matplotlib.axes import Axes
except ModuleNotFoundError as error:
    raise ImportError("fastmix.plot needs matplotlib: pip install matplotlib") from error

__all__ = ["Axes", "axes_or_new", "colours", "label", "pyplot"]


def axes_or_new(ax: Axes | None) -> Axes:
    return pyplot.subplots(layout="constrained")[1] if ax is None else ax


def colours(count: int) -> Array:
    """A different colour for each of ``count`` things, as RGBA of shape (count, 4)."""
    if count <= 20:  # the dark shades first
        return matplotlib.colormaps["tab20"]([*range(0, 20, 2), *range(1, 20, 2)][:count])
    return matplotlib.colormaps["turbo"].resampled(count)(range(count))


def label(ax: Axes, x: str, y: str) -> None:
    """Name the axes in plain text, so that a "$" or "_" in a feature's name is not markup."""
    ax.set_xlabel(x, parse_math=False, usetex=False)
    ax.set_ylabel(y, parse_math=False, usetex=False)

"""Sphinx settings."""

import logging

from sphinx_gallery.sorting import ExplicitOrder

import fastmix

GALLERY = ["tutorial", "segmentation", "anomalies", "gating"]  # the rest follow by name

project = "fastmix"
release = fastmix.__version__

extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx_gallery.gen_gallery"]
exclude_patterns = ["gallery"]  # the scripts; their pages are written to generated/
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
default_role = "py:obj"

autodoc_member_order = "bysource"
autodoc_typehints = "none"  # the docstrings give types, with shapes
numpydoc_show_class_members = False

sphinx_gallery_conf = {
    "examples_dirs": "gallery",
    "gallery_dirs": "generated",
    "filename_pattern": r"\.py$",
    "run_stale_examples": True,  # a script's result depends on the library too
    "within_subsection_order": ExplicitOrder([f"{name}.py" for name in GALLERY] + ["*"]),
    "capture_repr": (),
    "remove_config_comments": True,
    "download_all_examples": False,
    "write_computation_times": False,
    "min_reported_time": float("inf"),
}
suppress_warnings = ["config.cache"]  # the order is an object, which Sphinx does not cache
logging.getLogger("fastmix").setLevel(logging.WARNING)  # the theme sets the root logger to INFO

html_theme = "furo"
html_title = f"fastmix {release}"
html_show_copyright = False


def _skip_routing(app, what, name, member, skip, options):
    """scikit-learn generates the ``set_*_request`` methods, and documents them itself."""
    return True if name.endswith("_request") else None


def setup(app):
    app.connect("autodoc-skip-member", _skip_routing)

"""Sphinx settings."""

import fastmix

project = "fastmix"
release = fastmix.__version__

extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
default_role = "py:obj"

autodoc_member_order = "bysource"
autodoc_typehints = "none"  # the docstrings give types, with shapes
numpydoc_show_class_members = False

html_theme = "furo"
html_title = f"fastmix {release}"
html_show_copyright = False


def _skip_routing(app, what, name, member, skip, options):
    """scikit-learn generates the ``set_*_request`` methods, and documents them itself."""
    return True if name.endswith("_request") else None


def setup(app):
    app.connect("autodoc-skip-member", _skip_routing)

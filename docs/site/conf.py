"""Sphinx's settings for `make docs`."""

import sys
import warnings
from pathlib import Path

import smoothflow

HERE = Path(__file__).parent
sys.path.append(str(HERE))

project = "smoothflow"
release = smoothflow.__version__
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx.ext.viewcode",
    "sphinx_copybutton",
    "sphinx_gallery.gen_gallery",
    "plain_markdown",
]
exclude_patterns = ["site"]
templates_path = [str(HERE / "templates")]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
# A price such as $5 is no formula.
myst_dmath_allow_digits = myst_dmath_allow_space = False

default_role = "code"
autosummary_ignore_module_all = False
autosummary_filename_map = {"smoothflow.whitening.Bounds": "smoothflow.whitening.Bounds-class"}
autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"

# Other libraries' notices would stand in the examples' output, with the builder's paths.
warnings.filterwarnings("ignore", module="arviz|sbi")
sphinx_gallery_conf = {
    "examples_dirs": str(HERE.parents[1] / "examples"),
    "gallery_dirs": "examples",
    "filename_pattern": r"\.py$",
    "within_subsection_order": "ExampleTitleSortKey",
    "download_all_examples": False,
    "write_computation_times": False,
    "abort_on_example_error": True,
    "capture_repr": (),
}

html_theme = "furo"
html_title = f"smoothflow {release}"
html_math_renderer = "mathml"
html_show_copyright = False
copybutton_exclude = ".linenos, .gp, .go"

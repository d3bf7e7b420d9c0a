"""Sphinx settings for the manual: `sphinx-build docs docs/_build`."""

project = "cdi-daemon"
copyright = "2027, the cdi-daemon contributors"
extensions = ["myst_parser"]
exclude_patterns = ["_build"]
myst_heading_anchors = 3

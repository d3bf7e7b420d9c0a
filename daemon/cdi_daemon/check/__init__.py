"""Measuring a live bench against its instrument file.

`link` drives the bench; `timing`, `sensor`, `spots` and `optics` each measure one side of it; `survey` runs them.
"""

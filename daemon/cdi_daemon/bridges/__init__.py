"""Bridges put a testbed's camera and mirror behind the sockets that the daemon speaks.

`bridge` serves two callbacks, `controller` and `stamps` hold its logic, and each other module adapts one kind of bench.
"""

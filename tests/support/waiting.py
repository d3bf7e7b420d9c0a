"""Waiting for a condition, with a deadline that a loaded machine still meets."""

import time

DEADLINE_S = 240


def until(condition, pause_s=0.01):
    """The first true value of `condition()`."""
    deadline_s = time.monotonic() + DEADLINE_S
    while not (value := condition()):
        assert time.monotonic() < deadline_s, "the condition never held"
        time.sleep(pause_s)
    return value

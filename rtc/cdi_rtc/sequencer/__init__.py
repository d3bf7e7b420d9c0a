"""Which frames make a cycle, and what the mirror should do next: state machines that take events and return actions.

`active` drives the mirror and `listening` follows one that others drive; `base` holds what they share.
"""

"""Angular and spectral differential imaging: the sequence, its geometry, KLIP, and the classic subtractions.

`evidence` and `adi` both build on this. Nothing here decides whether a source is real.
"""

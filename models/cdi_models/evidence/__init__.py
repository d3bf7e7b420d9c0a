"""Planet or noise: the Bayesian evidence for a candidate, after Golomb et al. (PlanetEvidence).

A `Scene` (an ADI sequence after KLIP, or a map of incoherent light) cuts a `Stamp` around a place. `direct` and
`nested` integrate its likelihood, and `search` does so over the whole field.
"""

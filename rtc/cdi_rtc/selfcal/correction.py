"""The corrections that self-calibration may make to the probe fields, and what is expected of them beforehand.

A probe lights a small patch of the pupil, so whatever is wrong there (its gain, place and width, the aberrations under
it) changes its field smoothly across the image. Each pair's field is split into the part that flips with the sign of
the probe (odd) and the part that does not (even), and each part gains polynomial multiples of both.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander
from numpy.typing import NDArray

_ODD, _EVEN = -1, 1
_DECAY = 0.5  # of a coefficient's expected size, with each degree
_BACKGROUND_DEGREE = 3


class Term(NamedTuple):
    """`carrier` times a complex polynomial is added to the push of `pair`, and `parity` times that to its pull."""

    pair: int
    parity: int
    carrier: NDArray
    degree: int
    size: float  # expected of the constant coefficient


def _terms(fields: NDArray, region: NDArray) -> list[Term]:
    pairs, terms = len(fields) // 2, []
    own, mixed = (5, 3) if pairs <= 3 else (5, 1) if pairs <= 6 else (4, 0)  # the fit's cost is cubic in their number
    for pair in range(pairs):
        push, pull = fields[2 * pair : 2 * pair + 2]
        odd, even = (push - pull) / 2, (push + pull) / 2
        evenness = float(np.linalg.norm(even[region])) / max(float(np.linalg.norm(odd[region])), 1e-30)
        terms.append(Term(pair, _ODD, odd, own, 0.1))
        if evenness < 1e-3:  # a linear model has no even part, though the bench does
            terms.append(Term(pair, _EVEN, odd, own, 0.15))
        else:
            terms.append(Term(pair, _EVEN, even, own, 0.1))
            terms += [Term(pair, _ODD, even, mixed, 0.03), Term(pair, _EVEN, odd, mixed, 0.03 * min(evenness, 1))]
    return terms


class Correction:
    """Coefficients are those of `columns` real polynomials: two for each term, then the smooth incoherent background.

    The background is fitted so that a halo or a wrong dark is not taken for a wrong gain; it is never subtracted.
    """

    def __init__(self, fields: NDArray, region: NDArray) -> None:
        self.fields, self.terms = fields, _terms(fields, region)
        shapes = [(term.degree, term.size) for term in self.terms for _ in ("real", "imaginary")]
        shapes.append((_BACKGROUND_DEGREE, 1.0))
        self.columns, orders = len(shapes), max(degree for degree, _ in shapes) + 1
        self.column, self.order_y, self.order_x = np.array(
            [
                (column, y, x)
                for column, (degree, _) in enumerate(shapes)
                for y in range(degree + 1)
                for x in range(degree + 1 - y)
            ]
        ).T.copy()
        self.sizes = np.array([size for _, size in shapes])[self.column] * _DECAY ** (self.order_y + self.order_x)
        self.is_background = self.column == self.columns - 1
        scale = np.sqrt(2 * np.arange(orders) + 1)
        self.along_y, self.along_x = (legvander(np.linspace(-1, 1, side), orders - 1) * scale for side in region.shape)

    def apply(self, coefficients: NDArray, stride: int = 1) -> tuple[NDArray, NDArray]:
        """The corrected fields and the background, at every `stride`-th pixel."""
        orders = self.along_y.shape[1]
        table = np.zeros((self.columns, orders, orders), np.float32)
        table[self.column, self.order_y, self.order_x] = coefficients
        along_y, along_x = self.along_y[::stride].astype(np.float32), self.along_x[::stride].astype(np.float32)
        factors = along_y @ (table[:-1:2] + 1j * table[1::2]) @ along_x.T
        fields = self.fields[:, ::stride, ::stride].copy()
        for term, factor in zip(self.terms, factors, strict=True):
            factor *= term.carrier[::stride, ::stride]
            fields[2 * term.pair] += factor
            fields[2 * term.pair + 1] += factor if term.parity == _EVEN else -factor
        return fields, along_y @ table[-1] @ along_x.T

"""The most probable correction, under a prior whose widths are themselves learned from the frames.

Each coefficient that the photons cannot justify only adds noise to the incoherent map, so a well-modelled bench is
held to a few of them and a poorly modelled one is given all. The widths follow MacKay's (1992) evidence updates.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from cdi_rtc.selfcal.correction import Correction

_PINNED = 1e6
_STEP_RANGE = (0.03, 1.3)  # a sudden widening lets the next step leave the range in which it is linear
_INERTIA = 0.01  # keeps the width of a group that the frames say nothing about


class Prior:
    def __init__(self, correction: Correction) -> None:
        self._correction, common_phase = correction, correction.common_phase()
        self._precision = np.eye(len(common_phase)) + _PINNED * common_phase  # of coefficients over their sizes
        self._variance = 1 - common_phase.diagonal()
        self.reset(0.0)

    def reset(self, level: float) -> None:
        """Back to the widths expected of any bench whose frames have about this intensity."""
        self._sizes = self._correction.sizes * np.where(self._correction.is_background, level, 1)

    def most_probable(self, matrix: NDArray, right: NDArray, updates: int) -> NDArray | None:
        """Solve the normal equations after that many updates of the widths; None if double precision cannot."""
        best, groups = None, self._correction.groups
        for left in range(updates, -1, -1):
            sizes = self._sizes
            scaled = matrix * sizes * sizes[:, None]
            scaled.flat[:: len(sizes) + 1] *= 1 + 1e-11
            scaled += self._precision
            root, failed = lapack.dpotrf(scaled.T, overwrite_a=True)
            if failed:
                break
            solution = lapack.dpotrs(root, sizes * right)[0]
            best = sizes * solution
            if left:
                inverse = lapack.dtrtri(root, overwrite_c=True)[0]
                measured = self._variance - np.einsum("ij,ij->i", inverse, inverse)
                power, count = (np.bincount(groups, each) + _INERTIA for each in (solution**2, measured.clip(0)))
                self._sizes = sizes * np.sqrt(power / count).clip(*_STEP_RANGE)[groups]
        return best

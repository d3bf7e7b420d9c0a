"""The evidence by nested sampling (Skilling 2004), as a cross-check that shares only the likelihood with `direct`."""

from collections.abc import Callable
from typing import Any

import dynesty
import numpy as np
from numpy.typing import NDArray

from cdi_models.evidence.result import Evidence
from cdi_models.evidence.stamp import Stamp


def _run(ln_likelihood: Callable[[NDArray], float], bounds: NDArray, live_points: int, rng: np.random.Generator) -> Any:
    low, width = bounds[:, 0], np.ptp(bounds, axis=1)
    sampler = dynesty.NestedSampler(
        ln_likelihood,
        lambda unit: low + width * unit,
        len(bounds),
        nlive=live_points,
        rstate=rng,
        bootstrap=0,
        enlarge=1.5,
        first_update={"min_eff": 50},
    )
    sampler.run_nested(dlogz=0.1, print_progress=False)
    return sampler.results


def sample(stamp: Stamp, rng: np.random.Generator, live_points: int = 400) -> Evidence:
    bounds = np.vstack([stamp.position_prior, np.log([stamp.priors.contrast, stamp.priors.length_px])])
    planet = _run(lambda at: stamp.ln_likelihood(at[0], at[1], *np.exp(at[2:])), bounds, live_points, rng)
    noise = _run(lambda at: stamp.ln_likelihood(0, 0, 0, np.exp(at[0])), bounds[3:], live_points, rng)
    samples = planet.samples_equal(rng)
    samples[:, 2:] = np.exp(samples[:, 2:])
    return Evidence(stamp, planet.logz[-1], planet.logzerr[-1], noise.logz[-1], noise.logzerr[-1], samples)

"""The methods compared on a real sequence: its angles are reversed, and faint planets injected.

python -m bench.adi_on_sky FOLDER [--cubes N] [--model M.safetensors]     # cube.fits, angles.fits and psf.fits
"""

import argparse
import sys
from pathlib import Path

import numpy as np

from bench.adi_trials import ONE_CORE, Trial, auc, auc_gain, methods, print_table
from cdi_daemon.files.cubes import read_sequence
from cdi_models.adi.injection import with_planets
from cdi_models.adi.search import search


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cubes", type=int, default=24)
    parser.add_argument("--model", type=Path)
    options = parser.parse_args()
    sequence = read_sequence(*(options.folder / f"{name}.fits" for name in ("cube", "angles", "psf")))
    result, rng = search(sequence, ONE_CORE), np.random.default_rng(0)
    null = result.null_snr[np.isfinite(result.null_snr)]
    print(f"reversed: mean {null.mean():.3f}, standard deviation {null.std():.3f}, highest {null.max():.1f}")
    for x_px, y_px, contrast, snr in result.candidates[["x_px", "y_px", "contrast", "snr"]].tolist():
        print(f"removed: {x_px:.2f},{y_px:.2f}, contrast {contrast:.2e}, S/N {snr:.1f}")
        sequence = sequence.with_source(x_px, y_px, -contrast)
    scenes = [with_planets(sequence.reversed(), 8, (1, 7), rng, result.contrast_err) for _ in range(options.cubes)]
    trials = {name: [Trial.of(*scene, method) for scene in scenes] for name, method in methods(options.model).items()}
    rows = [[name, auc(each), auc_gain(each, trials["statistical"])] for name, each in trials.items()]
    print_table(["Method", "AUC", "Less the statistical model's"], rows)
    return not (
        abs(null.mean()) < 0.1 and abs(null.std() - 1) < 0.1 and auc(trials["statistical"]) > auc(trials["PCA"])
    )


if __name__ == "__main__":
    sys.exit(main())

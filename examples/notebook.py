"""Arrays in, tables and maps out. Each `# %%` starts a cell."""

# %% Some frames. On a bench they come from the camera, and the instrument from its FITS file.
import numpy as np

from cdi_daemon.notebook import detect
from cdi_sim.bench import Bench
from cdi_sim.presets import preset

bench = Bench(preset("small"))
frames = np.array([bench.cycle() for _ in range(8)])  # (cycles, states, y, x), in counts

# %% Astropy tables
result = detect(frames, bench.instrument)
print(result.planets["cycle", "x_lod", "y_lod", "contrast", "snr"])
print(result.tracks["id", "label", "x_lod", "y_lod", "contrast", "contrast_err"])

# %% Maps, and a figure
print("Brightest incoherent pixel:", np.nanmax(result.maps["summed"][result.maps["region"]]))
result.plot().savefig("cycle.png")

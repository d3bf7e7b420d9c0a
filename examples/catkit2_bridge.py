"""Serve a catkit2 testbed to the daemon.

    python catkit2_bridge.py --testbed-port 1234 --camera science_camera --mirror boston_dm --channel probe \\
        --scale 0.5 --max-stroke 150

The channel must be listed in the mirror service's configuration, and used by nothing else. Its unit is that of your
mirror's gain map, so --scale has no default: 0.5 turns nm of optical path into nm of surface. Stop with Ctrl-C.
"""

import argparse
import sys

import numpy as np

from cdi_daemon.bridges.bridge import Bridge
from cdi_daemon.bridges.guards import ANSWER_S


class Catkit2Bench:
    def __init__(self, camera, mirror, channel, device, scale):
        self.mirror, self.channel, self.device, self.scale = mirror, channel, device, scale
        self.images, self.voltage = camera.images, mirror.total_voltage
        self.others = [getattr(mirror, name) for name in mirror.channels if name != channel]
        self.frame_id = self.images.newest_available_frame_id

    def grab(self):
        """The newest frame. `take_raw_exposures` would skip frames, which the bridge's time stamps make needless."""
        wanted = max(self.frame_id + 1, self.images.newest_available_frame_id)
        try:
            frame = self.images.get_frame(wanted, 200)  # milliseconds
        except RuntimeError:  # none came
            return None
        self.frame_id = frame.id
        return frame.data.copy()  # `data` is a view of a ring buffer

    def base(self):
        return sum(stream.get_latest_frame().data for stream in self.others)

    def apply(self, shape):
        # One flat command serves all of the service's mirrors, so the others get zeros.
        maps = np.zeros(self.mirror.device_actuator_mask.shape)
        maps[self.device] = self.scale * shape
        command = self.mirror.dm_maps_to_command(maps)
        seen = self.voltage.newest_available_frame_id
        self.mirror.apply_shape(self.channel, command)
        # `total_voltage` follows the write to the hardware, clipped to 0..1. `total_surface` would not serve: it is
        # rounded to the converter's steps, which a faint probe hardly exceeds.
        try:
            voltages = self.voltage.get_frame(seen + 1, round(1e3 * ANSWER_S)).data
        except RuntimeError:
            return True
        return bool(((voltages <= 0) | (voltages >= 1))[command != 0].any())


def make_bridge(testbed, camera_name, mirror_name, channel, *, scale, max_stroke, device=0):
    """`max_stroke` is in the channel's unit, so that it also stops a mistake in `scale`."""
    camera, mirror = testbed.get_service(camera_name), testbed.get_service(mirror_name)
    if not camera.is_acquiring.get()[0]:
        camera.start_acquisition()
    bench = Catkit2Bench(camera, mirror, channel, device, scale)
    return Bridge(
        bench.grab, bench.apply, actuators=mirror.dm_shape, max_stroke=max_stroke / abs(scale), base=bench.base
    )


def main():
    from catkit2 import TestbedProxy

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--testbed-port", type=int, required=True)
    parser.add_argument("--camera", required=True, help="the camera's service")
    parser.add_argument("--mirror", required=True, help="the mirror's service")
    parser.add_argument("--channel", required=True)
    parser.add_argument("--device", type=int, default=0, help="which of the service's mirrors probes")
    parser.add_argument("--scale", type=float, required=True, help="the channel's units per unit of the probes")
    parser.add_argument("--max-stroke", type=float, required=True, help="the largest probe, in the channel's unit")
    parser.add_argument("--sockets", default=".", help="the folder for the sockets camera, mirror and command")
    parser.add_argument("--clear", action="store_true", help="only empty the channel, as after a kill")
    options = parser.parse_args()
    testbed = TestbedProxy("127.0.0.1", options.testbed_port)
    mirror = testbed.get_service(options.mirror)
    if options.clear:
        mirror.flatten_channels(options.channel)
    elif getattr(mirror, options.channel).get().any():
        sys.exit(f"The channel {options.channel} holds a shape. If that is a probe left behind, run with --clear.")
    else:
        limits = {"device": options.device, "scale": options.scale, "max_stroke": options.max_stroke}
        bridge = make_bridge(testbed, options.camera, options.mirror, options.channel, **limits)
        bridge.serve(*(f"ipc://{options.sockets}/{name}" for name in ("camera", "mirror", "command")))


if __name__ == "__main__":
    main()

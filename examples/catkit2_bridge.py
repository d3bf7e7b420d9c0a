"""Serve a catkit2 testbed to the daemon.

    python catkit2_bridge.py --testbed-port 1234 --camera science_camera --mirror boston_dm --channel probe

The channel must be listed in the mirror service's configuration, and used by nothing else. The default --scale turns
nm of optical path into nm of surface; the channel's unit is that of your mirror's gain map. Stop with Ctrl-C.
"""

import argparse
import sys
import time

import numpy as np

from cdi_daemon.bridges.bridge import Bridge
from cdi_daemon.bridges.guards import ANSWER_S, fell_short


class Catkit2Bench:
    def __init__(self, camera, mirror, channel, device, scale):
        self.mirror, self.channel, self.device, self.scale = mirror, channel, device, scale
        self.images, self.surface = camera.images, mirror.total_surface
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

    def apply(self, shape_nm):
        # One flat command serves all of the service's mirrors, so the others get zeros.
        maps = np.zeros(self.mirror.device_actuator_mask.shape)
        maps[self.device] = self.scale * shape_nm
        command = self.mirror.dm_maps_to_command(maps)
        seen = self.surface.newest_available_frame_id
        self.mirror.apply_shape(self.channel, command)
        # `total_surface` follows the write to the hardware. The first to come may be that of another channel's change.
        deadline_s = time.monotonic() + ANSWER_S
        while (left_ms := round(1e3 * (deadline_s - time.monotonic()))) > 0:
            try:
                reached = self.surface.get_frame(seen + 1, left_ms)
            except RuntimeError:
                break
            if not fell_short(command, self.base() + command, reached.data):
                return False
            seen, deadline_s = reached.id, min(deadline_s, time.monotonic() + 0.02)
        return True


def make_bridge(testbed, camera_name, mirror_name, channel, *, device=0, scale=0.5, max_stroke_nm=300.0):
    camera, mirror = testbed.get_service(camera_name), testbed.get_service(mirror_name)
    if not camera.is_acquiring.get()[0]:
        camera.start_acquisition()
    bench = Catkit2Bench(camera, mirror, channel, device, scale)
    return Bridge(bench.grab, bench.apply, actuators=mirror.dm_shape, max_stroke=max_stroke_nm, base=bench.base)


def main():
    from catkit2 import TestbedProxy

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--testbed-port", type=int, required=True)
    parser.add_argument("--camera", required=True, help="the camera's service")
    parser.add_argument("--mirror", required=True, help="the mirror's service")
    parser.add_argument("--channel", required=True)
    parser.add_argument("--device", type=int, default=0, help="which of the service's mirrors probes")
    parser.add_argument("--scale", type=float, default=0.5, help="the channel's units per nm of probe")
    parser.add_argument("--max-stroke-nm", type=float, default=300.0)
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
        limits = {"device": options.device, "scale": options.scale, "max_stroke_nm": options.max_stroke_nm}
        bridge = make_bridge(testbed, options.camera, options.mirror, options.channel, **limits)
        bridge.serve(*(f"ipc://{options.sockets}/{name}" for name in ("camera", "mirror", "command")))


if __name__ == "__main__":
    main()

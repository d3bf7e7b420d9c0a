"""The contrast curves worth showing of a sum that deepens."""

from cdi_daemon.protocol import Tracks


class Milestones:
    """Keeps the first curve of each tenfold count of cycles, and the newest."""

    def __init__(self) -> None:
        self.curves: list[Tracks] = []

    def add(self, tracks: Tracks) -> None:
        if not tracks.cycles_summed:
            self.curves = []
            return
        earlier = [curve for curve in self.curves if curve.cycles_summed < tracks.cycles_summed]
        if self.curves and tracks.cycles_summed < self.curves[-1].cycles_summed:  # the sum was started again
            earlier = []
        first_of_decade = {len(str(curve.cycles_summed)): curve for curve in reversed(earlier)}
        self.curves = [*reversed(first_of_decade.values()), tracks]

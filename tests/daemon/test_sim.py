import subprocess
import sys

import numpy as np
import pytest
import zmq

from cdi_daemon import cli, protocol
from cdi_daemon.bridges.simulated import SimulatedBench
from cdi_daemon.files.description import read_description
from cdi_daemon.files.frames import open_frames
from cdi_daemon.files.instrument import read_instrument
from cdi_daemon.files.tables import read_table
from cdi_rtc.errors import InputError
from cdi_sim.bench import Bench
from cdi_sim.presets import preset


@pytest.fixture
def sim(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(arguments):
        monkeypatch.setattr(sys, "argv", ["cdi-daemon", "sim", *arguments.split()])
        with pytest.raises(SystemExit) as exit:
            cli.main()
        return exit.value.code or 0

    return run


def test_a_file_starts_from_a_preset_and_takes_changes(tmp_path):
    path = tmp_path / "mine.toml"
    text = 'preset = "fqpm"\r\n[probes]\r\namplitude_nm = "1.9e2"\r\n'
    text += "[[sky.planets]]\r\nx_lod=4\r\ny_lod=3\r\ncontrast=1e-5"
    path.write_text(text, encoding="utf-8-sig")
    probes, planets = {"amplitude_nm": 190, "kind": "sinc"}, [{"x_lod": 4, "y_lod": 3, "contrast": 1e-5}]
    assert read_description(path, ["probes.kind=sinc"]) == preset(
        "fqpm", name="mine", probes=probes, sky={"planets": planets}
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[probes]\nAmplitude_nm = 3", "nearest valid key is 'probes.amplitude_nm'"),
        ("[frame]\nsampling_px = nan", "sampling_px"),
        ("[frame]\nwidth_px = 4096\nheight_px = 4096", "pixels in all"),
        ("[frame]\nwidth_px = 4096\nsampling_px = 2", "grid_px"),
        ("[probes]\ncentre = [40, 0]", "off the mirror"),
        ("[probes]\npositions = [[0, 0], [1, 0]]", "pairs is 3"),
        ("[region]\ninner_lod = 50", "no pixel"),
        ("[coronagraph]\nkind = 'vortex'\nlyot_outer = 0.4\n[telescope]\nobscuration = 0.6", "Lyot stop"),
        ("preset = 'fpqm'", "no preset named"),
        ("version = 2", "version 2"),
    ],
)
def test_a_bad_description_is_refused_by_name(tmp_path, text, cause):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        Bench(read_description(tmp_path / "bad.toml"))


def test_files_hold_the_planet_where_the_truth_says(sim, tmp_path):
    sky = "--set sky.rotation_deg_per_s=1000 --set sky.planets=[{x_lod=5,y_lod=2,contrast=0.01}]"
    assert sim(f"small {sky} --frames f.fits --cycles 3 --instrument i.fits --truth t.csv") == 0
    with open_frames(tmp_path / "f.fits", read_instrument(tmp_path / "i.fits")) as frames:
        assert frames.angles_deg == pytest.approx([0, 35, 70])
        for cycle, planet in zip(frames, read_table(tmp_path / "t.csv"), strict=True):
            place = np.unravel_index(cycle[0].argmax(), cycle[0].shape)
            assert place == pytest.approx((planet["y_px"], planet["x_px"]), abs=0.7)


def test_independent_scenes_get_the_planets_asked_for(sim, tmp_path):
    assert sim("small --frames f.fits --cycles 3 --independent --planets 2 --truth t.csv") == 0
    assert list(read_table(tmp_path / "t.csv")["cycle"]) == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize(
    "arguments",
    ["", "absent.toml --truth t.csv", "--camera ipc://c", "--set seed --truth t.csv", "b.toml --truth b.toml"],
)
def test_mistakes_exit_2(sim, tmp_path, capsys, arguments):
    (tmp_path / "b.toml").write_text("seed = 1")
    assert sim(arguments) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1
    assert (tmp_path / "b.toml").read_text() == "seed = 1"


def test_frames_show_the_probe_and_the_base_shape_that_were_set():
    bench = Bench(preset("vortex", frame={"width_px": 48, "height_px": 40, "sampling_px": 2}))
    served, probe = SimulatedBench(bench), bench.instrument.probes[0]
    assert not served.apply(probe)
    served.set_base(-3 * bench.instrument.probes[1])
    exposures = [served.grab() for _ in range(3)]
    assert np.allclose(exposures[-1].counts, bench.light(probe))
    assert all(gap_ns > 0 and gap_ns % 10**7 == 0 for gap_ns in np.diff([each.start_ns for each in exposures]))


def test_a_served_bench_probes_itself_and_stops_on_sigterm(tmp_path):
    camera, mirror = (f"ipc://{tmp_path}/{name}" for name in "cm")
    arguments = ["sim", "small", "--camera", camera, "--mirror", mirror, "--self-probing"]
    with subprocess.Popen([sys.executable, "-m", "cdi_daemon", *arguments]) as process:
        try:
            with zmq.Context() as context, context.socket(zmq.SUB) as socket:
                socket.rcvtimeo = 120_000
                socket.subscribe(b"")
                socket.connect(camera)
                socket.connect(mirror)
                probes, shapes = set(), set()
                for _ in range(5000):
                    message = protocol.decode(socket.recv_multipart())
                    if isinstance(message, protocol.Mirror):
                        probes.add(message.probe)
                    else:
                        shapes.add(message.array.shape)
                    if len(probes) == 7 and shapes:
                        break
        finally:
            process.terminate()
    assert (probes, shapes, process.returncode) == (set(range(-3, 4)), {(64, 64)}, 0)

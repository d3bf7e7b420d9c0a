import csv
import json
from dataclasses import replace
from pathlib import Path

import pytest
from astropy.io import fits

from cdi_daemon.files.frames import write_frames
from cdi_daemon.files.instrument import write_instrument
from cdi_daemon.files.model import read_model, write_model
from cdi_daemon.protocol import Detections, Status
from cdi_models.classifier import training
from cdi_rtc.instrument import state_index
from cdi_rtc.psf import point_source
from cdi_sim.bench import Bench
from cdi_sim.scenes import speckle_cycle
from tests.support.epicx import BENCH, trained_model
from tests.support.in_process import attempt, refusal, succeed
from tests.support.live import finds, live

RECORDED = "--instrument bench.fits --frames empty.fits"
TRAIN = f"train --method epicx {RECORDED} --contrast 3e-4,3e-3 --scenes 150 --trees 45 --depth 4"


@pytest.fixture(scope="module")
def bench():
    return Bench(BENCH)


@pytest.fixture(autouse=True)
def files(bench, tmp_path, monkeypatch):
    """An instrument without FIELDS, 60 planet-free speckle fields, a cycle with a planet, and a model."""
    monkeypatch.chdir(tmp_path)
    write_instrument(replace(bench.instrument, fields=None), Path("bench.fits"))
    write_frames(Path("empty.fits"), (speckle_cycle(bench, 70, index) for index in range(60)))
    planet = 1e-3 * point_source(bench.instrument.psf, bench.instrument.shape, 43.3, 11.6)
    write_frames(Path("planet.fits"), [speckle_cycle(bench, 71, 0) + planet])
    write_model(trained_model(), Path("model.json"))


def run(line):
    return succeed(*line.split()).out


def table(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_a_model_trained_on_recordings_finds_a_planet_and_is_tested_on_other_fields():
    assert "39 for training, 12 for validation, 9 for test" in run(f"{TRAIN} --workers 1 --output own.json")
    assert not Path("own.json.campaign").exists()
    run("detect planet.fits --instrument bench.fits --model own.json --output found.csv")
    [found] = [row for row in table("found.csv") if row["label"] == "planet"]
    assert (float(found["x_px"]), float(found["y_px"])) == pytest.approx((43.3, 11.6), abs=0.5)
    assert "PR AUC" in run(f"evaluate --model own.json {RECORDED} --scenes 50 --output test")
    assert float(table("test/scores.csv")[0]["recall"]) > 0.5
    assert {row["against"] for row in table("test/completeness.csv")} == {"contrast", "separation_lod"}
    assert Path("test/evaluation.png").read_bytes().startswith(b"\x89PNG")


def test_interrupted_training_resumes_to_the_model_that_two_workers_make(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(training, "fit_trees", lambda *_: (_ for _ in ()).throw(MemoryError))
        assert attempt(*f"{TRAIN} --workers 1 --output one.json".split()).status == 2
    assert len(list(Path("one.json.campaign").iterdir())) == 3
    run(f"{TRAIN} --workers 1 --output one.json")
    run(f"{TRAIN} --workers 2 --output two.json")
    assert Path("one.json").read_bytes() == Path("two.json").read_bytes()


def test_the_default_method_trains_on_a_simulated_bench_and_is_explained():
    run("train --bench small --contrast 1e-6,1e-4 --scenes 40 --trees 30 --workers 1 --output small.json")
    assert read_model(Path("small.json")).method == "default"
    run("evaluate --model small.json --scenes 15 --output test")
    assert float(table("test/scores.csv")[0]["pr_auc"]) > 0.5
    run("explain --model small.json --scenes 10 --output ranks.csv")
    assert float(table("ranks.csv")[0]["mean_abs_shap"]) > 0.1


def test_one_candidate_is_explained():
    line = "explain --model model.json --instrument bench.fits --frames planet.fits --at 43,12"
    assert "labelled planet" in run(f"{line} --output shares.csv --plot shares.svg")
    assert sum(float(row["share"]) for row in table("shares.csv")) > 0
    assert "<svg" in Path("shares.svg").read_text()


def test_the_daemon_runs_epicx_without_fields_and_its_recording_is_explained(bench, tmp_path):
    cycle = fits.getdata("planet.fits")[0]
    settings = f'model = "{tmp_path / "model.json"}"\nrecord = "{tmp_path / "night"}"'
    with live(
        replace(bench.instrument, fields=None), lambda probe, _: cycle[state_index(probe or 0)], settings
    ) as served:
        assert finds(served.until(Detections), 43.3, 11.6)
        served.until(Status, lambda status: status.recording.stored >= 2)
    assert "labelled planet" in run("explain --model model.json --instrument bench.fits --frames night --at 43,12")


def test_elimination_drops_each_feature_once(monkeypatch):
    monkeypatch.setitem(training.TREE_OPTIONS, "epicx", replace(training.TREE_OPTIONS["epicx"], trees=10, depth=3))
    run("explain --model model.json --eliminate --scenes 50 --output steps.csv --plot steps.png")
    steps = table("steps.csv")
    assert [int(step["features"]) for step in steps] == list(range(12, 0, -1))
    assert len({step["weakest"] for step in steps}) == 12
    assert float(steps[0]["pr_auc"]) > 0.5


def test_a_model_saved_by_an_editor_is_read():
    text = json.dumps(json.loads(Path("model.json").read_text()), indent=1)
    Path("edited.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert read_model(Path("edited.json")).sha256 == trained_model().sha256


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"{TRAIN} --output empty.fits", "is an input"),
        (f"train {RECORDED} --contrast 1e-4,1e-3 --output m.json", "--method epicx"),
        (f"train --method epicx {RECORDED} --output m.json", "needs --contrast"),
        (f"train --method epicx {RECORDED} --contrast 0,1e-3 --output m.json", "above 0"),
        (f"train --method epicx {RECORDED} --contrast 1e-3 --output m.json", "two numbers"),
        (f"{TRAIN.replace('empty', 'planet')} --output m.json", "1 distinct speckle field"),
        ("train --method epicx --output m.json", "suits one instrument"),
        (f"{TRAIN} --scenes 100000 --output m.json", "training scenes"),
        ("train --instrument bench.fits --output m.json", "go together"),
        ("evaluate --model bench.fits", "not a valid model"),
        ("evaluate --model model.json --bench small", "trained for"),
        ("evaluate --model model.json --output model.json", "is a file"),
        (f"explain --model model.json {RECORDED} --at 500,3", "no candidate"),
        (f"explain --model model.json {RECORDED} --at 5,3 --cycle 60", "no cycle 60"),
        ("explain --model model.json --plot ranks.txt", "must end in"),
    ],
)
def test_mistakes_are_named(line, cause):
    assert cause in refusal(*line.split())

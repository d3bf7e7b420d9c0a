from pathlib import Path

import msgspec
import pytest

from cdi_daemon.files.toml import read_toml
from cdi_rtc.errors import InputError


class Ghost(msgspec.Struct):
    radius_px: float


class Loop(msgspec.Struct):
    budget_s: float = 1.0
    ghosts: tuple[Ghost, ...] = ()


class Settings(msgspec.Struct):
    loop: Loop = msgspec.field(default_factory=Loop)
    model: Path | None = None


def read(folder, content):
    (folder / "a.toml").write_bytes(content)
    return read_toml(folder / "a.toml", Settings)


@pytest.mark.parametrize(
    "content", [b"[loop]\nbudget_s = 1e-5", b"\xef\xbb\xbf[loop]\r\nbudget_s = 1e-5\r\n", b'loop.budget_s = "1e-5"']
)
def test_files_as_people_save_them_read_alike(tmp_path, content):
    assert read(tmp_path, content).loop.budget_s == 1e-5


def test_paths_start_from_the_files_folder(tmp_path):
    assert read(tmp_path, b'model = "m.json"').model == tmp_path / "m.json"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"[loop]\nBUDGET_S = 1", "nearest valid key is 'loop.budget_s'"),
        (b"budget_s = 1", "nearest valid key is 'loop.budget_s'"),
        (b"[[loop.ghosts]]\nradus = 1", "nearest valid key is 'loop.ghosts.radius_px'"),
        (b"[loop]\nbudget_s = 'soon'", "loop.budget_s"),
        (b"[loop]\nbudget_s = 1,5", "line 2"),
        (b'model = ""', "file name"),
        ("model =\xa0'a'".encode(), "no-break spaces"),
        (b"model = 3", "model"),
        ("model = 'a'".encode("utf-16"), "save it as UTF-8"),
        (b"a = " + b"[" * 5000, "nested too deeply"),
        (b"#" * 2**21, "limit"),
        (b"", "empty"),
    ],
    ids=range(12),
)
def test_mistakes_are_refused_by_name(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, content)

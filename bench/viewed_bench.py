"""A viewer process and a real browser, for the benchmark and the tests."""

import contextlib
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from playwright.sync_api import Browser, sync_playwright

from cdi_daemon.children import child

LAPTOP = {"width": 1440, "height": 820}

_CHROMIUM_FLAGS = (
    *("--headless", "--no-sandbox", "--no-first-run", "--disable-gpu", "--disable-dev-shm-usage"),
    *("--disable-background-networking", "--disable-component-update", "--disable-extensions", "--disable-sync"),
)


class Viewer(NamedTuple):
    address: str
    process: subprocess.Popen


def links(folder: Path) -> dict[str, str]:
    return {name: f"ipc://{folder}/{name}" for name in ("camera", "mirror", "command")}


def options(**values: object) -> list[object]:
    return [word for name, value in values.items() for word in (f"--{name}", value)]


@contextlib.contextmanager
def viewer(*words: object) -> Iterator[Viewer]:
    with child("view", *words, "--port", 0, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        announcement = process.stdout.readline()
        if not announcement:
            raise RuntimeError("the viewer did not start")
        yield Viewer(announcement.split()[-1], process)


@contextlib.contextmanager
def chromium() -> Iterator[Browser]:
    """The one on PATH. Playwright's own launcher would detach it, and so from the priority of a timing."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile, sync_playwright() as playwright:
        command = ["chromium", *_CHROMIUM_FLAGS, "--remote-debugging-port=0", f"--user-data-dir={profile}"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                port_file = Path(profile, "DevToolsActivePort")
                while process.poll() is None and not (port_file.exists() and "\n" in port_file.read_text()):
                    time.sleep(0.05)
                with playwright.chromium.connect_over_cdp(
                    f"http://127.0.0.1:{port_file.read_text().split()[0]}"
                ) as browser:
                    yield browser
            finally:
                process.terminate()

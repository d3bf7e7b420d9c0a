"""Runs a `cdi-daemon` command in this process, which spares each test the imports."""

import io
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest import mock

import pytest

from cdi_daemon.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def attempt(*words):
    with (
        mock.patch.object(sys, "argv", ["cdi-daemon", *map(str, words)]),
        redirect_stdout(io.StringIO()) as out,
        redirect_stderr(io.StringIO()) as err,
        pytest.raises(SystemExit) as stop,
    ):
        main()
    return Outcome(stop.value.code or 0, out.getvalue(), err.getvalue())


def succeed(*words):
    outcome = attempt(*words)
    assert outcome.status == 0, outcome.err
    return outcome


def refusal(*words):
    """The message of a command that must refuse its input."""
    outcome = attempt(*words)
    assert outcome.status == 2 and len(outcome.err.splitlines()) <= 2, outcome
    return outcome.err

"""Run one command of a stage in a process of its own, and measure it."""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from types import FrameType
from typing import NamedTuple

_PR_SET_PDEATHSIG = 1


class Outcome(NamedTuple):
    status: int  # as a shell gives it: 128 + the signal's number for a stopped command
    peak_bytes: int


def run_python(arguments: Sequence[str], show_results: bool) -> Outcome:
    """Run this Python with `arguments`. Without `show_results`, its output joins the log."""
    received: list[int] = []

    def stop(number: int, frame: FrameType | None) -> None:
        received.append(number)
        # The terminal sends Ctrl-C to the command itself. Either way it gets time to save.
        if number == signal.SIGTERM:
            os.kill(child.pid, number)

    child = subprocess.Popen(
        [sys.executable, *arguments],
        stdout=None if show_results else sys.__stderr__,
        env=child_environment(),
        preexec_fn=die_with_parent,
    )
    handlers = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        _, wait_status, usage = os.wait4(child.pid, 0)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    child.returncode = os.waitstatus_to_exitcode(wait_status)
    status = -received[0] if received else child.returncode
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Outcome(128 - status if status < 0 else status, peak_bytes)


def child_environment() -> dict[str, str]:
    """Ours, with this copy of the package importable even where it is not installed."""
    home = Path(__file__).resolve().parents[2]
    if home.name in ("site-packages", "dist-packages"):
        return dict(os.environ)
    paths = [str(home), os.environ.get("PYTHONPATH", "")]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths))}


def die_with_parent() -> None:
    # A command that outlived a killed runner would write beside the run that replaces it.
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)

"""Run each step of a recipe in a process of its own, and measure it.

A step's memory is then given back when it ends. Its process is a fork of a server that has imported
torch once and never computes: OpenMP and CUDA do not survive a fork of a process that has used
them, which the caller may have.
"""

import ctypes
import io
import os
import pickle
import resource
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout, suppress
from importlib import import_module
from multiprocessing import get_context, set_start_method
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from types import FrameType
from typing import IO, NamedTuple

from snowfall_like.base.console import console

Call = Callable[[], object]
# Between them, these import what most steps need.
PRELOADED: Sequence[str] = ("snowfall_like.recipes.preflight", "snowfall_like.data.prepare")
_PR_SET_PDEATHSIG = 1
_STOPS = signal.SIGINT, signal.SIGTERM


class Outcome(NamedTuple):
    status: int  # as a shell gives it: 128 + the signal's number for a stopped step
    printed: str = ""
    peak_bytes: int = 0


def run_here(call: Call) -> Outcome:
    """Run `call` in this process. It fails as a command does, by bad input or `SystemExit`."""
    status = 0
    with redirect_stdout(io.StringIO()) as printed:
        try:
            with console():
                call()
        except SystemExit as stop:
            status = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    return Outcome(status, printed.getvalue(), _peak(resource.getrusage(resource.RUSAGE_SELF)))


class ForkServer:
    """It starts at the first `run`, so a recipe with nothing left to do imports no torch."""

    def __init__(self) -> None:
        self._server: BaseProcess | None = None

    def run(self, call: Call) -> Outcome:
        """Run the picklable `call` in a new process, and wait for its end even after a signal."""
        if self._server is None:
            context = get_context("spawn")
            self._pipe, theirs = context.Pipe()
            self._server = context.Process(target=_serve, args=(theirs, PRELOADED))
            self._server.start()
            theirs.close()
        self._pipe.send_bytes(pickle.dumps(call))
        child, received = self._pipe.recv(), []

        def stop(number: int, frame: FrameType | None) -> None:
            received.append(number)
            # The terminal sends Ctrl-C to the step itself. Either way it gets time to save.
            if number == signal.SIGTERM:
                with suppress(ProcessLookupError):
                    os.kill(child, number)

        handlers = {number: signal.signal(number, stop) for number in _STOPS}
        try:
            outcome, crash = self._pipe.recv()
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
        if received:
            return outcome._replace(status=128 + received[0])
        sys.stderr.write(crash)
        return outcome

    def close(self) -> None:
        if self._server is not None:
            self._server.kill()
            self._server.join()
            self._pipe.close()


def _serve(pipe: Connection, preloaded: Sequence[str]) -> None:
    die_with_parent()
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in _STOPS}
    set_start_method("fork", force=True)  # or tqdm's lock would be a named one, and be left behind
    os.dup2(2, 1)  # only a recipe's results go to standard output
    for name in preloaded:
        import_module(name)
    with suppress(EOFError, ConnectionError):  # the runner has gone
        while True:
            call = pipe.recv_bytes()
            with tempfile.TemporaryFile() as report:
                if not (child := os.fork()):
                    for number, handler in handlers.items():
                        signal.signal(number, handler)
                    _run_forked(call, report)
                pipe.send(child)
                _, ending, usage = os.wait4(child, 0)
                report.seek(0)
                code = os.waitstatus_to_exitcode(ending)
                outcome, crash = pickle.load(report) if code == 0 else (None, "")
            outcome = outcome or Outcome(128 - code if code < 0 else code)
            pipe.send((outcome._replace(peak_bytes=_peak(usage)), crash))


def _run_forked(call: bytes, report: IO[bytes]) -> None:
    """Write the outcome and any traceback to `report`, and end the process."""
    code = 1
    try:
        die_with_parent()
        try:
            result = run_here(pickle.loads(call)), ""
        except BaseException:
            result = Outcome(1), traceback.format_exc()
        pickle.dump(result, report)
        report.flush()
        sys.stderr.flush()
        code = 0
    finally:
        os._exit(code)


def _peak(usage: resource.struct_rusage) -> int:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def child_environment() -> dict[str, str]:
    """Ours, with this copy of the package importable even where it is not installed."""
    home = Path(__file__).resolve().parents[2]
    if home.name in ("site-packages", "dist-packages"):
        return dict(os.environ)
    paths = [str(home), os.environ.get("PYTHONPATH", "")]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths))}


def die_with_parent() -> None:
    # A step that outlived a killed runner would write beside the run that replaces it.
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)

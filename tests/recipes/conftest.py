import os
import runpy
import shlex
import sys
import threading
from contextlib import nullcontext
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from snowfall_like.recipes import download, recipe, runner
from snowfall_like.recipes.demo_speech import write_corpus
from snowfall_like.recipes.process import Outcome


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        asked = self.headers.get("Range")
        server.requests.append(asked)
        content = server.files.get(self.path)
        start = int(asked[6:-1]) if asked and server.ranges else 0
        if content is None or start >= len(content):
            self.send_error(404 if content is None else 416)
            return
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        self.wfile.write(content[start:][: server.cut_after])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests = {}, []
        server.ranges, server.cut_after = True, None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def small_corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small") / "corpus"
    write_corpus(folder, train_utterances=18, test_utterances=3, valid_utterances=3)
    return folder


@pytest.fixture
def python(monkeypatch, capsys):
    """Runs `python -m MODULE ...`, and the commands of its stages, in this process.

    That saves importing torch for each. Returns the captured `out` and `err`.
    """

    def run_here(arguments, show_results=True):
        _, module, *words = map(str, arguments)
        stdout = sys.stdout if show_results else sys.stderr
        with patch("sys.argv", [module, *words]), patch("sys.stdout", stdout):
            try:
                if module == download.__name__:
                    download.main(words)  # the copy whose checksums a test may have replaced
                else:
                    runpy.run_module(module, run_name="__main__")
            except SystemExit as stop:
                return Outcome(stop.code, 0)
        return Outcome(0, 0)

    def run(program, *arguments, status=0):
        outcome, captured = run_here(["-m", *program.split(), *arguments]), capsys.readouterr()
        assert outcome.status == status, captured.err
        return captured

    monkeypatch.setattr(runner, "run_python", run_here)
    monkeypatch.setattr(recipe, "run_python", run_here)
    # OpenMP can hang in a fork of a process that has used it, as this one has and a stage has not.
    serial = nullcontext(SimpleNamespace(map=map))
    monkeypatch.setattr("concurrent.futures.ProcessPoolExecutor", lambda *_: serial)
    return run


@pytest.fixture
def script_environment(tmp_path):
    """Makes a run.sh use this Python, and install nothing."""
    launcher = tmp_path / "venv" / "bin" / "python"
    launcher.parent.mkdir(parents=True)
    launcher.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
    launcher.chmod(0o755)
    return {**os.environ, "VENV": str(tmp_path / "venv")}

import os
import pickle
import runpy
import shlex
import sys
import threading
from contextlib import nullcontext, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from snowfall_like.recipes import process
from snowfall_like.recipes.demo_speech import write_corpus
from snowfall_like.recipes.results import NOTHING_LEARNT

# After a few steps of training, a model is seldom better than a guess, and the recipe says so.
SCORED = (0, NOTHING_LEARNT)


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
        with suppress(ConnectionError):  # the client may want only the size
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
    """Runs `python -m MODULE ...`, and the steps of its stages, in this process.

    That saves importing torch again. Returns the captured `out` and `err`.
    """

    def run(program, *arguments, status=0):
        module, *words = *program.split(), *map(str, arguments)
        with patch("sys.argv", [module, *words]):
            outcome = process.run_here(lambda: runpy.run_module(module, run_name="__main__"))
        captured = capsys.readouterr()._replace(out=outcome.printed)
        assert outcome.status in (status if isinstance(status, tuple) else [status]), captured.err
        return captured

    def run_step(server, call):
        return process.run_here(pickle.loads(pickle.dumps(call)))

    monkeypatch.setattr(process.ForkServer, "run", run_step)
    # OpenMP can hang in a fork of a process that has used it, as this one has and a stage has not.
    serial = nullcontext(SimpleNamespace(map=map))
    monkeypatch.setattr("snowfall_like.recipes.comparison.ProcessPoolExecutor", lambda *_: serial)
    return run


@pytest.fixture
def script_environment(tmp_path):
    """Makes a run.sh use this Python, and install nothing."""
    launcher = tmp_path / "venv" / "bin" / "python"
    launcher.parent.mkdir(parents=True)
    launcher.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
    launcher.chmod(0o755)
    return {**os.environ, "VENV": str(tmp_path / "venv")}

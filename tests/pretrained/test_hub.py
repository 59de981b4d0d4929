"""Online, a file is absent only if the hub says so. The hub here is a local server."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from snowfall_like.base.errors import InputError
from snowfall_like.models.encoders.hub import HubModel, is_hub_model
from snowfall_like.models.encoders.hugging_face import describe

constants = pytest.importorskip("huggingface_hub.constants")
AUDIO = "preprocessor_config.json"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Each file's content, or the bare status with which the server refuses it."""
    files = {"config.json": {"model_type": "wav2vec2"}}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            answer = files.get(self.path.partition("/resolve/")[2].removeprefix("main/"))
            content = json.dumps(answer).encode()
            headers = {"Content-Length": len(content)}
            if not isinstance(answer, int):
                headers |= {"X-Repo-Commit": "1" * 40, "ETag": hashlib.sha1(content).hexdigest()}
                headers |= {} if answer else {"X-Error-Code": "EntryNotFound"}
            self.send_response(answer if isinstance(answer, int) else 200 if answer else 404)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content if self.command == "GET" else b"")

        do_HEAD = do_GET

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    template = address + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # between the client's tries
    yield files
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("status", [401, 403, 429, 500, 503])
def test_a_refused_file_is_an_error_and_is_read_once_the_hub_is_back(hub, status):
    hub[AUDIO] = status
    with pytest.raises(InputError, match=f"cannot fetch {AUDIO} .*{status}"):
        HubModel("own/model").json(AUDIO)
    hub[AUDIO] = {"do_normalize": False}
    assert HubModel("own/model").json(AUDIO) == {"do_normalize": False}


@pytest.mark.parametrize("answer", [None, 404])
def test_a_file_that_the_hub_or_a_mirror_does_not_have_is_absent(hub, answer):
    hub[AUDIO] = answer
    assert HubModel("own/model").file(AUDIO) is None


def test_a_revision_has_its_own_files(hub):
    hub["v2/config.json"] = {"model_type": "hubert"}
    assert HubModel("own/model@v2").config == {"model_type": "hubert"}


def test_a_path_with_a_slip_in_it_is_not_taken_for_a_hub_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "out").mkdir()
    names = "own/model", "own/model@refs/pr/1", "out/epx", "exp", "/own/model", "a/b/c", "../exp"
    assert [*filter(is_hub_model, names)] == ["own/model", "own/model@refs/pr/1"]


def test_offline_the_cache_is_the_model_but_its_audio_settings_are_not_guessed(hub, monkeypatch):
    HubModel("own/model")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert HubModel("own/model").file("added_tokens.json") is None
    assert HubModel("own/model").arpa_file() is None
    with pytest.raises(InputError, match=r"cannot fetch processor_config\.json"):
        describe(HubModel("own/model"))

"""The hub's own client against a mock of the hub on this machine."""

import hashlib
import logging
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import transformers
from huggingface_hub import constants

from kcnn.errors import KcnnError
from kcnn.trainer import hub
from kcnn.trainer.encoder import Encoder
from tests.trainer.pretrained import save

MODEL, MAIN = "owner/net", "a" * 40
LIMITED = 429, {"RateLimit": '"resolvers";r=0;t=280', "RateLimit-Policy": '"fixed window";"resolvers";q=3000;w=300'}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, headers, body = self.server.reply(self.command, self.path)
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_POST = do_GET

    def log_message(self, *arguments):
        pass


class Hub(ThreadingHTTPServer):
    """Holds the same files under every name. `refuse(method, file)` may give a status and headers in their place."""

    def __init__(self, files):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.asked, self.slept, self.refuse = files, [], [], lambda method, name: None

    def reply(self, method, path):
        self.asked.append(path)
        revision, _, name = path.partition("/resolve/")[2].partition("/")
        if refusal := self.refuse(method, name):
            return *refusal, b""
        commit = {"X-Repo-Commit": MAIN if revision == "main" else revision}
        if name not in self.files:
            return 404, commit | {"X-Error-Code": "EntryNotFound"}, b""
        return 200, commit | {"ETag": hashlib.sha1(self.files[name]).hexdigest()}, self.files[name]


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    save(folder := tmp_path_factory.mktemp("model"), "resnet")
    return files_of(folder)


def aim_at(port, monkeypatch):
    monkeypatch.setattr(constants, "ENDPOINT", endpoint := f"http://127.0.0.1:{port}")
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/resolve/{revision}/{filename}")


@pytest.fixture
def mock(files, tmp_path, monkeypatch):
    with Hub(dict(files)) as server:
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        aim_at(server.server_port, monkeypatch)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(time, "sleep", server.slept.append)
        yield server
        server.shutdown()


def test_a_model_is_downloaded_once_with_a_word_and_no_bars(mock, files, caplog, capsys):
    with caplog.at_level(logging.INFO, "kcnn"):
        assert files_of(hub.fetch(MODEL, 88, "Some advice.")) == files
        mock.asked.clear()
        Encoder.pretrained(MODEL)
    assert caplog.messages == [f"Downloading {MODEL} (88 MB) from 127.0.0.1. Some advice."]
    assert mock.asked == []
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("missing", ["config.json", "preprocessor_config.json", "model.safetensors"])
def test_a_download_that_was_cut_short_is_completed(mock, files, missing):
    (hub.fetch(MODEL) / missing).unlink()
    assert not hub.is_local(MODEL)
    assert files_of(hub.fetch(MODEL)) == files


def test_weights_in_several_files_are_all_fetched(mock, tmp_path):
    save(folder := tmp_path / "sharded", "resnet").save_pretrained(folder, max_shard_size="5KB")
    (folder / "model.safetensors").unlink(missing_ok=True)
    mock.files = files_of(folder)
    assert len(mock.files) > 4
    Encoder.pretrained(MODEL)
    assert files_of(hub.fetch(MODEL)) == mock.files


@pytest.mark.parametrize("model", hub.REVISIONS)
def test_a_default_model_is_taken_at_its_revision_though_the_cache_has_a_newer_one(mock, monkeypatch, model):
    with monkeypatch.context() as patch:
        patch.setattr(hub, "REVISIONS", {})
        assert hub.fetch(model).name == MAIN
    assert hub.fetch(model).name == hub.REVISIONS[model]


def test_every_default_model_is_pinned():
    from kcnn.trainer.networks import mobile
    from kcnn.trainer.priors import describing

    assert {mobile.MODEL, describing.TEACHER} <= hub.REVISIONS.keys()


@pytest.mark.parametrize("refused", ["HEAD", "GET"])
@pytest.mark.parametrize(
    ("refusal", "advice"),
    [
        (LIMITED, r"HTTP 429\). Try again in 280 seconds, or set HF_TOKEN"),
        ((429, {"Retry-After": "3600"}), "in 3600 seconds"),
        ((429, {}), r"HTTP 429\). Try again later"),
        ((503, {}), "out of order"),
    ],
)
def test_a_busy_hub_is_given_up_within_a_minute(mock, refused, refusal, advice):
    mock.refuse = lambda method, name: method == refused and name == "model.safetensors" and refusal
    with pytest.raises(KcnnError, match=advice):
        hub.fetch(MODEL)
    assert sum(mock.slept) < 20


def test_a_file_that_is_offered_through_xet_comes_over_plain_http(mock, files, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", False)
    monkeypatch.setattr("huggingface_hub.file_download.xet_get", lambda *_, **__: pytest.fail("Xet was used"))
    xet = {"X-Xet-Hash": "b" * 64, "X-Xet-Refresh-Route": f"{constants.ENDPOINT}/xet"}

    def reply(method, path, plain=mock.reply):
        status, headers, body = plain(method, path)
        return status, headers | xet, body

    mock.reply = reply
    assert files_of(hub.fetch(MODEL)) == files and not constants.HF_HUB_DISABLE_XET


def test_a_short_limit_is_waited_out_with_a_word(mock, files, caplog):
    refusals = [(429, {"Retry-After": "5"})]
    mock.refuse = lambda method, name: refusals and refusals.pop()
    with caplog.at_level(logging.INFO, "kcnn"):
        assert files_of(hub.fetch(MODEL)) == files
    assert mock.slept == [5]
    assert "busy (HTTP 429). Trying again in 5 s." in caplog.text


@pytest.mark.parametrize(
    ("refusal", "advice"),
    [
        ((401, {"X-Error-Code": "GatedRepo"}), f"gated. Ask for access at http.*/{MODEL}, then set HF_TOKEN"),
        ((403, {"X-Error-Code": "GatedRepo"}), "gated"),
        ((401, {"X-Error-Message": "Invalid username or password."}), "no such model. Check its spelling"),
        ((404, {"X-Error-Code": "RepoNotFound"}), "no such model. Check its spelling"),
        ((401, {"X-Error-Message": "Invalid credentials in Authorization header"}), "refuses your token"),
        ((404, {"X-Error-Code": "RevisionNotFound"}), "lacks the revision"),
        ((403, {}), r"refuses it \(HTTP 403\)"),
        ((200, {"Content-Type": "text/html"}), "something other than 127.0.0.1 answered"),
    ],
)
def test_each_refusal_gets_its_own_advice(mock, refusal, advice):
    mock.refuse = lambda method, name: refusal
    with pytest.raises(KcnnError, match=advice):
        Encoder.pretrained(MODEL)
    assert mock.slept == []


def test_offline_the_advice_is_to_copy_the_model_and_not_to_try_the_same_one():
    with pytest.raises(KcnnError, match=r"HF_HUB_OFFLINE is set.*KCNN_MODELS") as raised:
        Encoder.pretrained("facebook/dinov2-small")
    assert "such as" not in str(raised.value)


def test_without_a_network_the_advice_is_to_check_it(mock, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        aim_at(closed.getsockname()[1], monkeypatch)
        with pytest.raises(KcnnError, match=r"cannot be reached.*Check the network"):
            hub.fetch(MODEL)
    assert sum(mock.slept) < 20


def test_a_cache_that_cannot_be_written_is_named(mock, tmp_path):
    (tmp_path / "hub").touch()
    with pytest.raises(KcnnError, match=r"hub cannot be written.*HF_HOME"):
        hub.fetch(MODEL)


@pytest.mark.parametrize("name", ["https://huggingface.co/owner/net", "./no/such/folder", "owner/my net", ""])
def test_what_is_neither_a_folder_nor_an_id_is_sent_nowhere(mock, name):
    with pytest.raises(KcnnError, match="OWNER/NAME"):
        Encoder.pretrained(name)
    assert mock.asked == []


def test_a_model_of_pickled_weights_is_refused_and_no_conversion_is_sought(mock):
    mock.files["pytorch_model.bin"] = mock.files.pop("model.safetensors")
    with pytest.raises(KcnnError, match="no safetensors weights"):
        Encoder.pretrained(MODEL)
    assert all(path.startswith(f"/{MODEL}/resolve/main/") and not path.endswith(".bin") for path in mock.asked)


def test_damaged_weights_are_answered_with_what_to_delete(mock, tmp_path):
    mock.files["model.safetensors"] = mock.files["model.safetensors"][:100]
    for load in (Encoder.pretrained, hub.weights):
        with pytest.raises(KcnnError, match=f"Delete {tmp_path}/hub/models--owner--net to"):
            load(MODEL)


def test_transformers_is_told_to_fetch_no_compiled_code(mock, monkeypatch):
    asked = []
    monkeypatch.setattr(transformers.PreTrainedModel, "set_use_kernels", lambda model, use, *_: asked.append(use))
    Encoder.pretrained(MODEL)
    assert asked == [False]

"""Fetching models, against a hub that the test serves itself."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import numpy as np
import pytest
from harness import ROOT, TINY, tiny_deck
from safetensors.numpy import load_file, save, save_file

NAME = "owner/model"
COMMIT = "c" * 40
TOKENIZER = {
    "pre_tokenizer": {"type": "ByteLevel"},
    "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]},
}


class Hub(ThreadingHTTPServer):
    """With a `store`, it redirects there, as the real hub does for large files."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {"tokenizer.json": json.dumps(TOKENIZER).encode()}
        self.store = None
        self.faults = []  # of the next downloads
        self.requests = []
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub = self.server
        name = self.path.rsplit("/", 1)[1]
        hub.requests.append((self.command, name, self.headers["Authorization"]))
        if self.path.startswith("/private"):
            return self.answer(401, {})
        if not self.path.startswith(f"/{NAME}/resolve/") or name not in hub.files:
            return self.answer(404, {})
        body = hub.files[name]
        etag = f'"{hashlib.sha256(body).hexdigest()}"'
        if hub.store:
            linked = {"X-Linked-Etag": etag, "X-Linked-Size": len(body)}
            return self.answer(302, {"Location": hub.store.url + self.path, **linked})
        if self.command == "HEAD":
            return self.answer(200, {"ETag": etag, "Content-Length": len(body)})
        fault = hub.faults.pop(0) if hub.faults else None
        if fault == "busy":
            return self.answer(503, {})
        if fault != "silent":
            self.answer(
                200, {} if fault == "cut without a length" else {"Content-Length": len(body)}
            )
            self.wfile.write(body[:10] if fault else body)
        if fault == "silent":
            hub.closing.wait()

    def do_GET(self):
        self.do_HEAD()

    def answer(self, status, headers):
        self.send_response(status)
        for name, value in {"X-Repo-Commit": COMMIT, **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with Hub() as server:
        for name in ("HF_HUB_CACHE", "HF_TOKEN", "HF_HUB_OFFLINE", "HF_HUB_DOWNLOAD_TIMEOUT"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server


def test_fetches_once_into_a_cache_that_python_reads(lockstep, hub, tmp_path):
    assert lockstep("tokenize", NAME, stdin="aab").stdout == "[0, 2]\n"
    hub.requests.clear()
    assert lockstep("tokenize", NAME, stdin="aab").stdout == "[0, 2]\n"
    assert not hub.requests
    cached = huggingface_hub.try_to_load_from_cache(NAME, "tokenizer.json", tmp_path / "home/hub")
    with open(cached) as file:
        assert json.load(file) == TOKENIZER


def test_rank_0_fetches_fp16_shards_only_when_weights_are_needed(lockstep, hub, tmp_path):
    weights = load_file(TINY / "model" / "model.safetensors")
    halves = {name: values.astype(np.float16) for name, values in weights.items()}
    places = {name: f"part-{i % 2}.safetensors" for i, name in enumerate(halves)}
    for file in set(places.values()):
        hub.files[file] = save({name: halves[name] for name in halves if places[name] == file})
    hub.files["model.safetensors.index.json"] = json.dumps({"weight_map": places}).encode()
    hub.files["config.json"] = (TINY / "model" / "config.json").read_bytes()

    lockstep("prepare", *tiny_deck(), f"model.from={NAME}")
    assert not [name for _, name, _ in hub.requests if "safetensors" in name]
    fetched = lockstep("eval", *tiny_deck(), f"model.from={NAME}", ranks=2)
    assert sorted(name for verb, name, _ in hub.requests if verb == "GET") == sorted(hub.files)

    (tmp_path / "config.json").write_bytes(hub.files["config.json"])
    widened = {name: values.astype(np.float32) for name, values in halves.items()}
    save_file(widened, tmp_path / "model.safetensors")
    local = lockstep("eval", *tiny_deck(), "model.from=.", ranks=2)
    assert json.loads(fetched.stdout)["loss"] == json.loads(local.stdout)["loss"]


@pytest.mark.parametrize("sharded", [False, True])
def test_without_safetensors_it_fetches_pytorch_files(lockstep, hub, sharded):
    file = "part.bin" if sharded else "pytorch_model.bin"
    hub.files[file] = (ROOT / "tests/fixtures/weights/zip.bin").read_bytes()
    if sharded:
        index = {"weight_map": {"whole": file}}
        hub.files["pytorch_model.bin.index.json"] = json.dumps(index).encode()
    hub.files["config.json"] = (TINY / "model" / "config.json").read_bytes()
    for expected in (sorted(hub.files), []):
        hub.requests.clear()
        done = lockstep("eval", *tiny_deck(), f"model.from={NAME}", expect=2)
        assert "wte.weight is missing" in done.stderr  # so the file, another model's, was read
        assert sorted(name for verb, name, _ in hub.requests if verb == "GET") == expected


def test_offline_it_reads_only_what_python_cached(lockstep, hub, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "HF_HUB_OFFLINE" in lockstep("tokenize", NAME, stdin="", expect=2).stderr
    assert not hub.requests
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    huggingface_hub.hf_hub_download(
        NAME, "tokenizer.json", cache_dir=tmp_path / "cache", endpoint=hub.url, token=False
    )
    hub.requests.clear()
    assert lockstep("tokenize", NAME, stdin="ab").stdout == "[2]\n"
    assert not hub.requests


def test_it_completes_a_tokenizer_that_python_cached_in_part(lockstep, hub, tmp_path):
    hub.files |= {"tokenizer_config.json": b"{}", "chat_template.jinja": b"{{ messages }}"}
    cache = tmp_path / "home" / "hub"
    huggingface_hub.hf_hub_download(
        NAME, "tokenizer.json", cache_dir=cache, endpoint=hub.url, token=False
    )
    lockstep("tokenize", NAME, stdin="ab")
    for file in hub.files:
        assert isinstance(huggingface_hub.try_to_load_from_cache(NAME, file, cache), str)


def test_the_token_does_not_follow_a_redirect(lockstep, hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "made-up")
    with Hub() as hub.store:
        assert lockstep("tokenize", NAME, stdin="ab").stdout == "[2]\n"
    assert {token for _, _, token in hub.requests} == {"Bearer made-up"}
    assert {token for _, _, token in hub.store.requests} == {None}


def test_a_redirect_survives_a_dropped_connection(lockstep, hub):
    """libcurl repeats the request by itself, and does not count that as a redirect."""

    class Dropping(Handler):
        def do_HEAD(self):
            if self.path.startswith("/moved"):
                self.close_connection = True
                if not hasattr(self, "has_redirected"):
                    self.path = self.path.removeprefix("/moved")
                    super().do_HEAD()
                return
            self.has_redirected = True
            self.protocol_version = "HTTP/1.1"
            self.answer(307, {"Location": "/moved" + self.path, "Content-Length": 0})
            self.close_connection = False

    hub.RequestHandlerClass = Dropping
    assert lockstep("tokenize", NAME, stdin="ab").stdout == "[2]\n"


def test_a_broken_download_is_tried_again(lockstep, hub):
    hub.faults = ["busy", "cut without a length"]
    assert lockstep("tokenize", NAME, stdin="ab").stdout == "[2]\n"
    assert not hub.faults


@pytest.mark.parametrize(("fault", "cause"), [("cut", "partial file"), ("silent", "Timeout")])
def test_a_failed_download_leaves_no_file(lockstep, hub, tmp_path, monkeypatch, fault, cause):
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "2" if fault == "silent" else "60")
    hub.faults = [fault] * 3
    assert cause in lockstep("tokenize", NAME, stdin="", expect=2).stderr
    assert not [path for path in (tmp_path / "home").rglob("*") if not path.is_dir()]


@pytest.mark.parametrize(
    ("name", "message"),
    [("owner/other", "neither a folder nor a model"), ("private/model", "set HF_TOKEN")],
)
def test_a_wrong_name(lockstep, hub, name, message):
    assert message in lockstep("tokenize", name, stdin="", expect=2).stderr

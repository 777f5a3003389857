"""Fetching models from a hub on loopback, with huggingface_hub as the cache's other user."""

import json
import os
import stat
import subprocess
import threading
import time

import huggingface_hub
import numpy as np
import pytest
from harness import ROOT, TINY, tiny_deck
from huggingface_hub.utils import WeakFileLock
from mock_hub import NAME, Handler, Hub, etag_of
from safetensors.numpy import load_file, save, save_file

FILE = "tokenizer.json"
MODEL = {
    name: (TINY / "model" / name).read_bytes() for name in ("config.json", "model.safetensors")
}


def tokenizer_file(merged):
    """It turns "ab" into that id."""
    vocabulary = dict(zip("abcdef", range(6), strict=True))
    vocabulary["ab"] = vocabulary.pop("abcdef"[merged])
    model = {"type": "BPE", "vocab": vocabulary, "merges": ["a b"]}
    return json.dumps({"pre_tokenizer": {"type": "ByteLevel"}, "model": model}).encode()


TOKENIZER = tokenizer_file(2)
ETAG = etag_of(FILE, TOKENIZER)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    with Hub() as server:
        monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        server.push({FILE: TOKENIZER})
        yield server


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "home" / "hub"


@pytest.fixture
def blobs(cache):
    return cache / "models--owner--model" / "blobs"


@pytest.fixture
def tokenize(lockstep, hub):
    def run(expect=0, name=NAME, **env):
        done = lockstep("tokenize", name, stdin="ab", expect=expect, env=env)
        return done.stderr if expect else json.loads(done.stdout)[0]

    return run


def python_fetches(hub, cache, *files):
    for file in files:
        huggingface_hub.hf_hub_download(NAME, file, cache_dir=cache, endpoint=hub.url, token=False)
    hub.requests.clear()


def python_reads(cache, file, revision="main"):
    path = huggingface_hub.try_to_load_from_cache(NAME, file, cache, revision)
    assert not huggingface_hub.scan_cache_dir(cache).warnings
    if not isinstance(path, str):
        return path
    with open(path, "rb") as content:
        return content.read()


def cut(handler):
    return handler.send_file(cut_at=20)


def refused(handler):
    return handler.answer(403)


def spoilt(handler):
    return handler.send_file(change=bytes.upper)


def test_fetches_once_into_a_cache_that_python_reads(tokenize, hub, cache):
    assert tokenize() == 2
    hub.requests.clear()
    assert tokenize() == 2
    assert [request.verb for request in hub.requests] == ["HEAD"]  # has the branch moved?
    assert python_reads(cache, FILE) == TOKENIZER
    assert python_reads(cache, "merges.txt") is huggingface_hub._CACHED_NO_EXIST


def test_rank_0_fetches_fp16_shards_only_when_weights_are_needed(lockstep, hub, tmp_path):
    weights = load_file(TINY / "model" / "model.safetensors")
    halves = {name: values.astype(np.float16) for name, values in weights.items()}
    places = {name: f"part {i % 2}.safetensors" for i, name in enumerate(halves)}
    files = {"config.json": MODEL["config.json"]}
    for file in set(places.values()):
        files[file] = save({name: halves[name] for name in halves if places[name] == file})
    files["model.safetensors.index.json"] = json.dumps({"weight_map": places}).encode()
    hub.push(files)

    lockstep("prepare", *tiny_deck(), f"model.from={NAME}")
    assert hub.downloads() == ["config.json", FILE]
    fetched = lockstep("eval", *tiny_deck(), f"model.from={NAME}", ranks=2)
    assert hub.downloads() == sorted([*files, FILE])

    (tmp_path / "config.json").write_bytes(MODEL["config.json"])
    widened = {name: values.astype(np.float32) for name, values in halves.items()}
    save_file(widened, tmp_path / "model.safetensors")
    local = lockstep("eval", *tiny_deck(), "model.from=.", ranks=2)
    assert json.loads(fetched.stdout)["loss"] == json.loads(local.stdout)["loss"]


@pytest.mark.parametrize("sharded", [False, True])
def test_without_safetensors_it_fetches_pytorch_files(lockstep, hub, sharded):
    file = "part.bin" if sharded else "pytorch_model.bin"
    files = {file: (ROOT / "tests/fixtures/weights/zip.bin").read_bytes()}
    if sharded:
        files["pytorch_model.bin.index.json"] = json.dumps({"weight_map": {"whole": file}}).encode()
    hub.push(files | {"config.json": MODEL["config.json"]})
    for expected in (sorted([*files, "config.json", FILE]), []):
        hub.requests.clear()
        done = lockstep("eval", *tiny_deck(), f"model.from={NAME}", expect=2)
        assert "wte.weight is missing" in done.stderr  # so the file, another model's, was read
        assert hub.downloads() == expected


def test_an_adapter_is_fetched_as_such(lockstep, hub, cache):
    files = {"adapter_config.json": b"{}", "adapter_model.safetensors": b"weights"}
    files["merged_config.json"] = b"{}"
    hub.push(files)
    lockstep("plan", *tiny_deck(), f"model.from={NAME}", expect=2)  # it names no base
    assert {file: python_reads(cache, file) for file in files} == files


def test_the_export_has_what_python_left_out_of_the_cache(lockstep, hub, cache):
    more = {
        "chat_template.jinja": b"{{ messages }}",
        "additional_chat_templates/tool_use.jinja": b"{{ tools }}",
        "generation_config.json": b'{"top_k": 7, "do_sample": true}',
    }
    hub.push(MODEL | more)
    python_fetches(hub, cache, *MODEL, FILE)
    run = lockstep.train(f"model.from={NAME}", "train.steps=1")
    assert hub.downloads() == sorted(more)
    for file, content in more.items():
        assert python_reads(cache, file) == content
        assert (run.output / "model" / file).exists()


def test_revisions(lockstep, hub, cache):
    def parameters(revision, expect=0):
        named = [f"model.from={NAME}", f"model.revision={revision}"]
        done = lockstep("plan", *tiny_deck(), *named, "--json", expect=expect)
        return done.stderr if expect else json.loads(done.stdout)["parameters"]

    def config(layers):
        return json.dumps(json.loads(MODEL["config.json"]) | {"n_layer": layers}).encode()

    refs = ["main", "v1.0", "refs/pr/3", "fix/a#b"]
    commits = [hub.push({"config.json": config(i + 1)}, ref) for i, ref in enumerate(refs)]
    counts = [parameters(ref) for ref in refs]
    assert counts == sorted(set(counts))
    for i, ref in enumerate(refs):
        assert python_reads(cache, "config.json", ref) == config(i + 1)
    hub.requests.clear()
    assert parameters(commits[2]) == counts[2] and not hub.requests
    assert "has no revision 'v2'" in parameters("v2", expect=2)
    assert "is not a branch" in parameters("../../x", expect=2)


def test_a_new_run_follows_the_branch_and_a_resumed_one_stays(lockstep, hub, cache):
    hub.push(MODEL)
    settings = [f"model.from={NAME}", "lora.rank=2", "train.steps=2"]
    whole = lockstep.train(*settings)
    lockstep.train(*settings, "train.time_limit=1e-6", output="parts", expect=75)
    weights = load_file(TINY / "model" / "model.safetensors")
    newer = save({name: values / 2 for name, values in weights.items()})
    hub.push({"model.safetensors": newer})
    lockstep("plan", *tiny_deck(), *settings)
    assert python_reads(cache, "model.safetensors") == MODEL["model.safetensors"]
    assert lockstep.train(*settings).digest != whole.digest
    assert python_reads(cache, "model.safetensors") == newer
    hub.requests.clear()
    assert lockstep.train(*settings, output="parts").digest == whole.digest
    assert not hub.requests


@pytest.mark.parametrize("fault", ["silent", "dropped", 401, 404, 503])
def test_what_python_cached_serves_without_the_hub(tokenize, hub, cache, fault):
    python_fetches(hub, cache, FILE)
    hub.trouble = lambda handler, _: (
        hub.closing.wait() if fault == "silent" else fault == "dropped" or handler.answer(fault)
    )
    assert tokenize(HF_HUB_ETAG_TIMEOUT="1") == 2
    assert len(hub.requests) == 1 and not list(cache.glob("*/.no_exist"))


def test_a_cached_model_needs_no_hub_for_a_tokenizer_that_is_not_used(lockstep, hub, cache):
    hub.push(MODEL)
    python_fetches(hub, cache, *MODEL)
    hub.trouble = lambda handler, _: handler.answer(403)
    arguments = [*tiny_deck(), f"model.from={NAME}"]
    assert "HTTP 403" in lockstep("eval", *arguments, expect=2).stderr
    assert "using the cached commit" in lockstep("eval", *arguments, "model.tokenizer=bytes").stderr


@pytest.mark.parametrize("headers", [{}, {"X-Error-Code": "RepoNotFound"}])
def test_only_the_hubs_word_marks_a_file_absent(lockstep, hub, cache, headers):
    commit = hub.push(MODEL)
    hub.trouble = lambda handler, name: (
        name == "model.safetensors" and handler.answer(404, headers | {"X-Repo-Commit": commit})
    )
    lockstep("eval", *tiny_deck(), f"model.from={NAME}", expect=2)
    assert python_reads(cache, "model.safetensors") is None


def test_a_tokenizer_that_fails_to_come_is_an_error(lockstep, hub):
    hub.push(MODEL)
    hub.on_download(FILE, refused)
    assert "HTTP 403" in lockstep("plan", *tiny_deck(), f"model.from={NAME}", expect=2).stderr


@pytest.mark.parametrize("file", [FILE, "model.safetensors"])
def test_a_wrong_checksum_is_neither_used_nor_kept(lockstep, hub, blobs, file):
    commit = hub.push(MODEL)
    hub.on_download(file, spoilt, spoilt)
    assert "checksum" in lockstep("eval", *tiny_deck(), f"model.from={NAME}", expect=2).stderr
    assert not list(blobs.glob(etag_of(file, hub.commits[commit][file]) + "*"))


def test_a_download_goes_on_where_it_was_cut(tokenize, hub):
    hub.on_download(FILE, *[cut] * 7)
    assert tokenize() == 2
    ranges = [request.range for request in hub.requests if request.verb == "GET"]
    assert ranges == [None, *(f"bytes={at}-" for at in range(20, len(TOKENIZER), 20))][:8]


@pytest.mark.parametrize(
    "fault",
    [
        lambda handler: handler.send_file(ranges=False),
        lambda handler: handler.answer(416),
        lambda handler: handler.answer(206, {"Content-Range": "bytes 5-9/10"}, b"wrong"),
        lambda handler: handler.answer(200, {}, bytes(1000)),
        lambda handler: handler.server.closing.wait(),
        spoilt,
    ],
)
def test_a_download_outlasts_a_fault(tokenize, hub, cache, fault):
    hub.on_download(FILE, cut, fault)
    assert tokenize(HF_HUB_DOWNLOAD_TIMEOUT="1") == 2
    assert python_reads(cache, FILE) == TOKENIZER


@pytest.mark.parametrize("name", [f"{ETAG}.incomplete", f"{ETAG}.0123abcd.incomplete"])
def test_a_later_process_resumes(tokenize, hub, blobs, name):
    hub.on_download(FILE, cut, refused)
    tokenize(expect=2)
    assert (blobs / f"{ETAG}.incomplete").rename(blobs / name).read_bytes() == TOKENIZER[:20]
    hub.requests.clear()
    assert tokenize() == 2
    assert [request.range for request in hub.requests if request.verb == "GET"] == ["bytes=20-"]


@pytest.mark.parametrize("suffix", ["", ".incomplete"])
def test_wrong_leftovers_are_replaced(tokenize, blobs, suffix):
    blobs.mkdir(parents=True)
    (blobs / (ETAG + suffix)).write_bytes(b"wrong")
    assert tokenize() == 2


@pytest.mark.parametrize("headers", [{"Retry-After": 2}, {"RateLimit": '"resolvers";r=0;t=2'}])
def test_a_rate_limit_is_waited_out_in_sight_of_the_watchdog(lockstep, hub, headers):
    hub.push(MODEL)
    times = []

    def limited(handler):
        times.append(time.monotonic())
        return len(times) == 1 and handler.answer(429, headers)

    hub.on_download(FILE, limited, limited)
    lockstep("prepare", *tiny_deck(), f"model.from={NAME}", "parallel.timeout=2")
    assert times[1] - times[0] >= 2


def test_too_long_a_wait_is_refused_at_once(tokenize, hub):
    hub.trouble = lambda handler, _: handler.answer(429, {"Retry-After": 3600})
    assert "a pause of 3600 seconds" in tokenize(expect=2)
    assert len(hub.requests) == 1


def test_it_waits_for_pythons_lock(tokenize, hub, cache, blobs):
    lock = cache / ".locks" / blobs.parent.name / f"{ETAG}.lock"
    lock.parent.mkdir(parents=True)
    described = threading.Event()
    hub.trouble = lambda _, name: name == FILE and described.set()
    results = []
    waiter = threading.Thread(target=lambda: results.append(tokenize()))
    with WeakFileLock(lock):
        waiter.start()
        assert described.wait(60)
        waiter.join(0.5)
        (blobs / ETAG).write_bytes(TOKENIZER)
    waiter.join()
    assert results == [2] and not hub.downloads()


@pytest.mark.parametrize(("umask", "mode"), [(0o002, 0o664), (0o077, 0o600)])
def test_permissions_are_pythons(build, hub, cache, blobs, umask, mode):
    subprocess.run([build / "lockstep", "tokenize", NAME], input=b"", umask=umask, check=True)
    assert stat.S_IMODE((blobs / ETAG).stat().st_mode) == mode
    assert {stat.S_IMODE(lock.stat().st_mode) for lock in cache.glob(".locks/*/*")} == {0o664}


def test_a_read_only_cache(build, hub, cache):
    def tokenize():
        # Root, too, then heeds permissions.
        as_a_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
        command = [*as_a_user, build / "lockstep", "tokenize", NAME]
        return subprocess.run(command, input="ab", capture_output=True, text=True)

    commit = hub.refs["main"]
    python_fetches(hub, cache, FILE)
    subprocess.run(["chmod", "-R", "a-w", cache], check=True)
    hub.push({FILE: tokenizer_file(3)})
    assert tokenize().stdout == "[2]\n"
    hub.commits[commit]["tokenizer_config.json"] = b"{}"
    assert "lacks tokenizer_config.json, and is read-only" in tokenize().stderr
    subprocess.run(["chmod", "-R", "u+w", cache], check=True)


def test_the_variables_for_the_cache(tokenize, hub, tmp_path):
    for name in ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"):
        assert name in tokenize(expect=2, **{name: "YES"})
    python_fetches(hub, tmp_path / "other", FILE)
    for name in ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"):
        assert tokenize(HF_HUB_OFFLINE="1", TOP=str(tmp_path), **{name: "${TOP}/other"}) == 2
    assert not hub.requests
    assert tokenize(HF_HUB_DISABLE_SYMLINKS="1") == 2
    assert not [path for path in (tmp_path / "home").rglob("*") if path.is_symlink()]


@pytest.mark.parametrize(
    ("variables", "token"),
    [
        ({}, "Bearer stored"),
        ({"HF_TOKEN_PATH": "elsewhere"}, "Bearer moved"),
        ({"HUGGING_FACE_HUB_TOKEN": "old"}, "Bearer old"),
        ({"HUGGING_FACE_HUB_TOKEN": "old", "HF_TOKEN": " new\r\n"}, "Bearer new"),
        ({"HF_TOKEN": "new", "HF_PROFILE": "me"}, "Bearer mine"),
        ({"HF_TOKEN": "new", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}, None),
    ],
)
def test_the_token_goes_to_the_hub_and_not_along_a_redirect(
    tokenize, hub, tmp_path, variables, token
):
    (tmp_path / "home").mkdir()
    (tmp_path / "home" / "token").write_text("stored\n")
    (tmp_path / "home" / "stored_tokens").write_text(
        "[other]\nhf_token = theirs\n\n[oauth-me]\nhf_token = mine\n"
    )
    (tmp_path / "elsewhere").write_text("moved")
    with Hub() as hub.store:
        hub.store.commits, hub.store.refs = hub.commits, hub.refs
        assert tokenize(**variables) == 2
    assert {request.token for request in hub.requests} == {token}
    assert {request.token for request in hub.store.requests} == {None}


def test_a_stored_token_never_leaves_the_host_in_the_clear(tokenize, hub, tmp_path):
    """The mock is the proxy too, so the mirror's name is never looked up."""
    (tmp_path / "home").mkdir()
    (tmp_path / "home" / "token").write_text("stored")
    hub.trouble = lambda handler, _: handler.answer(401)
    said = tokenize(expect=2, HF_ENDPOINT="http://127.0.0.1.invalid", http_proxy=hub.url)
    assert "not sent over plain HTTP" in said
    assert [request.token for request in hub.requests] == [None]


def test_a_redirect_survives_a_dropped_connection(tokenize, hub):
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
            self.answer(307, {"Location": "/moved" + self.path})
            self.close_connection = False

    hub.RequestHandlerClass = Dropping
    assert tokenize() == 2


def test_a_wrong_name(tokenize, hub, tmp_path):
    assert "set HF_TOKEN" in tokenize(expect=2, name="owner/other")
    hub.trouble = lambda handler, _: handler.answer(404)
    assert "neither a folder nor a model" in tokenize(expect=2)
    assert not (tmp_path / "home").exists()

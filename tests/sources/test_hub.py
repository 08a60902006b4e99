import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
from huggingface_hub import constants

from glucli.errors import InputError
from glucli.sources.hub_id import HubId, parse_hub_id
from glucli.sources.resolve import open_source
from tests.support.checkpoints import write_checkpoint, write_safetensors
from tests.support.hub import COMMIT, REPOSITORY, serving

TENSORS = {f"layers.{layer}.up.weight": (16384, 4096) for layer in range(8)}
CONFIG = {"hidden_size": 4096}
SHARD = "model-00002-of-00004.safetensors"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Point huggingface_hub at a loopback server, with a made-up token and an empty cache."""
    with serving(write_checkpoint(tmp_path / "served", TENSORS, CONFIG, shards=4)) as server:
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
        monkeypatch.setattr("glucli.sources.hub_client._RETRY_WAITS", (0, 0))
        monkeypatch.setenv("HF_TOKEN", "made-up")
        monkeypatch.chdir(tmp_path)
        yield server


def shapes(source):
    return {name: t.shape for shard in source.tensors.shards for name, t in shard.tensors.items()}


def fill_cache(hub):
    top = hub.folder.parent / "cache/models--acme--tiny"
    write_checkpoint(top / "snapshots" / COMMIT, TENSORS, CONFIG, shards=4)
    (top / "refs").mkdir()
    (top / "refs/main").write_text(COMMIT)


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("org/name-1.5", ("org/name-1.5", None, "")),
        ("org/name@v1.0", ("org/name", "v1.0", "")),
        ("org/name@refs/pr/7/a/b.gguf", ("org/name", "refs/pr/7", "a/b.gguf")),
        ("org/name/a.gguf@dev", ("org/name", "dev", "a.gguf")),
        ("hf://org/name@my%2Fbranch/unet/", ("org/name", "my/branch", "unet")),
        ("https://huggingface.co/org/name", ("org/name", None, "")),
        (
            "https://hf.co/org/name/resolve/main/a%20b.gguf?download=true",
            ("org/name", "main", "a b.gguf"),
        ),
        ("gpt2", None),
        ("./org/name", None),
        ("org/name/../other", None),
        ("org/name@a%2F..%2Fb", None),
        ("https://example.invalid/org/name", None),
    ],
)
def test_ids_are_parsed(name, parts):
    assert parse_hub_id(name) == (parts and HubId(*parts))


@pytest.mark.parametrize("tail", ["", "@main", f"/{SHARD}", "/model.safetensors.index.json"])
def test_a_gigabyte_of_shards_costs_one_small_request_each(hub, tail):
    source = open_source(REPOSITORY + tail)
    assert (shapes(source), source.config.data) == (TENSORS, CONFIG)
    for_shards = [request for request in hub.requests if request.path.endswith(".safetensors")]
    assert [request.range for request in for_shards] == ["bytes=0-131071"] * 4
    assert len(hub.requests) == 7  # With the listing, the config and the index.
    assert {request.token for request in hub.requests} == {"Bearer made-up"}


def test_shards_are_asked_for_at_once(hub):
    all_four = threading.Barrier(4, timeout=20)
    hub.intercept = lambda path: path.endswith(".safetensors") and all_four.wait() and None
    assert shapes(open_source(REPOSITORY)) == TENSORS


def test_a_config_in_a_repository_is_read_alone(hub):
    source = open_source(f"{REPOSITORY}/config.json")
    assert (source.config.file, source.tensors) == ("acme/tiny/config.json", None)


def test_a_sub_folder_with_a_long_header(hub):
    many = {f"tensor.{number}": (64, 64) for number in range(3000)}
    write_safetensors(hub.folder / "unet/model.safetensors", many, data={"tensor.2999": b"ab"})
    source = open_source(f"{REPOSITORY}/unet")
    assert shapes(source) == many
    assert source.tensors.read("tensor.2999").startswith(b"ab\0")


@pytest.mark.parametrize("as_zip", [True, False])
def test_a_pytorch_file_takes_a_few_requests_and_not_one_a_tensor(hub, as_zip):
    tensors = {f"w{number}": torch.zeros(200, 100) for number in range(100)}
    torch.save(tensors, hub.folder / "pytorch_model.bin", _use_new_zipfile_serialization=as_zip)
    source = open_source(f"{REPOSITORY}/pytorch_model.bin")
    assert (
        source.tensors.shards[0].tensors
        == open_source(hub.folder / "pytorch_model.bin").tensors.shards[0].tensors
    )
    assert len(hub.requests) < 12
    assert hub.bytes_sent < 300_000


def test_a_gguf_is_read_little_further_than_its_vocabulary(hub):
    writer = gguf.GGUFWriter(hub.folder / "tiny.gguf", "llama")
    writer.add_token_list([f"token{number}" for number in range(30_000)])
    writer.add_tensor("blk.0.ffn_up.weight", np.zeros((4096, 1024), np.float32))
    for step in ("header", "kv_data", "tensors"):
        getattr(writer, f"write_{step}_to_file")()
    writer.close()
    assert shapes(open_source(f"{REPOSITORY}/tiny.gguf")) == {"blk.0.ffn_up.weight": (4096, 1024)}
    assert hub.bytes_sent < 2_000_000


def test_the_token_does_not_follow_a_redirect_to_another_server(hub):
    with serving(hub.folder) as storage:
        hub.intercept = lambda path: "/resolve/" in path and (302, {"Location": storage.url + path})
        assert shapes(open_source(REPOSITORY)) == TENSORS
    assert {request.token for request in storage.requests} == {None}
    assert sum(request.range is not None for request in storage.requests) == 4


def test_a_server_that_ignores_ranges_is_hung_up_on(hub):
    hub.honours_ranges = False
    with pytest.raises(InputError, match="ignores range requests"):
        open_source(REPOSITORY)
    assert hub.bytes_sent < 2**26  # What the sockets' buffers hold, of 2**30.
    write_safetensors(hub.folder / "small/model.safetensors", {"w": (2, 2)})
    assert shapes(open_source(f"{REPOSITORY}/small")) == {"w": (2, 2)}


@pytest.mark.parametrize(
    ("where", "status", "headers", "cause"),
    [
        ("/resolve/", 403, {"X-Error-Code": "GatedRepo"}, "a gated repository; accept its terms"),
        ("/api/", 401, {"X-Error-Code": "GatedRepo"}, "a gated repository"),
        ("/api/", 401, {"X-Error-Code": "RepoNotFound"}, "no such repository on the Hub"),
        ("/api/", 401, {"X-Error-Message": "Invalid credentials in Authorization header"}, "token"),
        ("/api/", 429, {"Retry-After": 30}, "rate limit is reached; try again in 30 s"),
        (SHARD, 429, {"RateLimit": '"resolvers";r=0;t=55'}, "try again in 55 s"),
        (SHARD, 404, {"X-Error-Code": "EntryNotFound"}, f"{SHARD}: the repository has no such"),
        (SHARD, 503, {}, "HTTP 503"),
        (SHARD, 302, {"Location": SHARD}, "redirects in a loop"),
        (SHARD, 206, {"Content-Range": "bytes 0-99/1000"}, "sent less than was asked for"),
        (SHARD, 206, {"Content-Range": "bytes 5-99/1000"}, "ignores range requests"),
        (SHARD, 416, {}, "the file is empty"),
        ("/api/", 200, {}, "did not answer as a Hub does"),
    ],
)
def test_each_refusal_has_its_own_line(hub, where, status, headers, cause):
    hub.intercept = lambda path: where in path and (status, headers)
    with pytest.raises(InputError, match=cause) as refusal:
        open_source(REPOSITORY)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize("where", ["/api/", "config.json", SHARD])
@pytest.mark.parametrize("status", [408, 429, 500, 502, 503, 504])
def test_a_passing_fault_is_retried(hub, where, status):
    faults = [(status, {})] * 2
    hub.intercept = lambda path: where in path and faults and faults.pop()
    assert (shapes(open_source(REPOSITORY)), faults) == (TENSORS, [])


def test_a_request_that_never_ends_meets_a_deadline(hub, monkeypatch):
    monkeypatch.setattr("glucli.sources.hub_client._TIMEOUTS_TO_A_DEADLINE", 0.01)
    monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 10)
    done = threading.Event()
    hub.intercept = lambda path: done.wait(20) and None
    with pytest.raises(InputError, match="did not answer in time; HF_HUB_DOWNLOAD_TIMEOUT"):
        open_source(REPOSITORY)
    done.set()


def test_ctrl_c_does_not_wait_for_a_stalled_shard(hub, tmp_path):
    stalled, done = threading.Event(), threading.Event()
    hub.intercept = lambda path: SHARD in path and (stalled.set() or done.wait(60)) and None
    env = os.environ | {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "home")}
    env |= {"HF_HUB_DOWNLOAD_TIMEOUT": "60", "HF_HUB_OFFLINE": "0"}
    # A shell starts background jobs with SIGINT ignored.
    script = "import signal as s; s.signal(s.SIGINT, s.default_int_handler)"
    script += "; from glucli.__main__ import main; main()"
    with subprocess.Popen([sys.executable, "-c", script, "audit", REPOSITORY], env=env) as process:
        try:
            assert stalled.wait(30)
            process.send_signal(signal.SIGINT)
            assert process.wait(20) == 130
        finally:
            done.set()


@pytest.mark.parametrize(("gone", "lacking"), [("model*", "weights"), ("config.json", "config")])
def test_half_a_cached_model_does_not_stand_in_for_the_whole(hub, glu, gone, lacking):
    fill_cache(hub)
    for file in list(Path(constants.HF_HUB_CACHE).glob(f"*/snapshots/*/{gone}")):
        file.unlink()
    hub.intercept = lambda path: (429, {"Retry-After": 300})
    outcome = glu("audit", REPOSITORY)
    assert (outcome.status, len(hub.requests)) == (2, 1)
    assert "rate limit" in outcome.err
    assert f"the cache lacks the {lacking}" in outcome.err


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("modles/llama", "no such file or folder here; as a Hub id: no such repository"),
        (f"{REPOSITORY}@v9", "no such branch, tag or commit"),
        (f"hf://{REPOSITORY}/confg.json", "no such file or folder; did you mean config.json"),
        ("hf://served/x", "hf://served/x: no such repository"),
        ("hf://acme/a--b", "not a valid Hub id"),
    ],
)
def test_what_is_not_there_is_named(hub, name, cause):
    with pytest.raises(InputError, match=cause):
        open_source(name)


def test_a_shard_that_is_missing_or_cut_short_on_the_hub_is_named(hub):
    with (hub.folder / SHARD).open("r+b") as file:
        file.truncate(10**6)
    with pytest.raises(InputError, match=f"acme/tiny/{SHARD}: truncated"):
        open_source(REPOSITORY)
    (hub.folder / SHARD).unlink()
    with pytest.raises(InputError, match=f"missing: {SHARD}"):
        open_source(REPOSITORY)


@pytest.mark.parametrize(
    "name",
    [
        "tiny",
        "./acme/tiny",
        "../a/b",
        "/acme/tiny",
        "~/tiny",
        "served/tiny",
        "served/a/b.gguf",
        "acme/tiny/",
        "modles/config.json",
        "modles/tiny.safetensors",
        "configs/llama/7b.yaml",
        "recipes/llama/7b.json",
        "checkpoints/run/model.safetensors",
        "my models/tiny",
        "acme\\tiny",
        "",
        "a\0/b",
    ],
)
def test_a_mistyped_path_asks_no_server(hub, name):
    with pytest.raises(InputError) as refusal:
        open_source(name)
    assert (refusal.value.cause, hub.requests) == ("no such file or folder", [])


def test_a_local_folder_wins_over_a_repository(hub, tmp_path):
    write_checkpoint(tmp_path / REPOSITORY, {"local": (1,)})
    assert (shapes(open_source(REPOSITORY)), hub.requests) == ({"local": (1,)}, [])


def test_cached_files_are_not_asked_for(hub):
    fill_cache(hub)
    source = open_source(REPOSITORY)
    assert (shapes(source), len(hub.requests)) == (TENSORS, 1)


def test_offline_mode_reads_the_cache_or_says_why_not(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="not in the Hub's cache, and HF_HUB_OFFLINE is set"):
        open_source(REPOSITORY)
    fill_cache(hub)
    assert shapes(open_source(f"{REPOSITORY}/{SHARD}")) == TENSORS
    assert hub.requests == []


def test_the_cache_stands_in_for_a_hub_that_is_down(hub):
    fill_cache(hub)
    hub.intercept = lambda path: (500, {})
    assert open_source(REPOSITORY).notes == (
        "read the copy in the Hub's cache, without asking the Hub",
    )
    shutil.rmtree(constants.HF_HUB_CACHE)
    with pytest.raises(InputError, match="HTTP 500"):
        open_source(REPOSITORY)


def test_a_released_model_reads_the_same_by_id_as_from_disk(real_model, tmp_path, monkeypatch):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    local = open_source(real_model(name))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    remote = open_source(name)
    assert remote.tensors.shards[0].source.name == f"{name}/model.safetensors"
    assert remote.tensors.shards[0].tensors == local.tensors.shards[0].tensors
    assert (len(shapes(remote)), remote.config.data) == (272, local.config.data)
    assert list(tmp_path.iterdir()) == []

"""The jobs that read only configs and headers."""

import tracemalloc
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import gguf_inspect
import llmviz.fetch
import modelinfo.cli

import glucli
from benchmarks import inputs
from benchmarks.timing import TREE, Job, Row, command, glu, race
from glucli.wording import duration

HERE = Path(__file__).parent


def _versus(label: str, ours: Job, **peers: Job) -> Iterator[Row]:
    for peer, job in peers.items():
        own, theirs = race(ours, job)
        name = peer.replace("_", "-")
        yield label, duration(own), name, duration(theirs), f"{theirs / own:.2f}×"


def startup(folder: Path, earlier: Path | None) -> Iterator[Row]:
    yield "Command", "glu", "Floor", "Times the floor", *["Times the earlier glu"] * bool(earlier)
    config = inputs.llama_config(folder / "a")
    floor = command("python", HERE / "floor.py")
    for label, words in {
        "`--help`": ["--help"],
        "`size`": ["size", "--d", 4096],
        "`audit`, a config": ["audit", config],
        "`audit`, a safetensors file": ["audit", inputs.llama_file(folder / "b")],
        "`audit`, a GGUF": ["audit", inputs.gguf_file(folder / "model.gguf")],
        "`lint`, a config": ["lint", config],
        "`lint`, an in-house YAML file": ["lint", inputs.many_configs(folder / "c", 1)],
        "`diff`, two configs": ["diff", config, config],
        "`explain`, with a plot": ["explain", "silu"],
        "`lint`, 1,000 configs": ["lint", inputs.many_configs(folder / "d", 1000)],
        "`lint`, 50,000 other files": ["lint", inputs.large_repository(folder / "e")],
    }.items():
        versions = (glu(*words, tree=tree) for tree in (TREE, earlier) if tree)
        least, ours, *before = race(floor, *versions, least=3)
        ratios = (f"{ours / other:.2f}" for other in (least, *before))
        yield label, duration(ours), duration(least), *ratios


def commands(folder: Path) -> Iterator[Row]:
    yield "Whole command", "glu", "Peer", "Its time", "glu's speed"
    config, weights = inputs.llama_config(folder / "a"), inputs.llama_file(folder / "b")
    index, gguf = inputs.sharded_experts(folder / "c"), inputs.gguf_file(folder / "model.gguf")
    yield from _versus(
        "A config",
        glu("audit", config),
        llmviz=command("llmviz", "inspect", config),
        transformers=command("python", HERE / "meta_device.py", config),
    )
    for label, path in (("A safetensors file", weights), ("92,000 tensors", index)):
        yield from _versus(label, glu("audit", path), modelinfo=command("modelinfo", path))
    yield from _versus(
        "A GGUF",
        glu("audit", gguf),
        gguf_inspect=command("gguf-inspect", gguf),
        modelinfo=command("modelinfo", gguf),
    )


def api(folder: Path) -> Iterator[Row]:
    yield "Python call, warm", "glu", "Peer", "Its time", "glu's speed"
    config, weights = inputs.llama_config(folder / "a"), inputs.llama_file(folder / "b")
    index, gguf = inputs.sharded_experts(folder / "c"), inputs.gguf_file(folder / "model.gguf")
    peer = partial(llmviz.fetch.load_spec, str(config))
    yield from _versus("A config", partial(glucli.audit, config), llmviz=peer)
    varied = [str(each) for each in inputs.many_configs(folder / "d", 200).rglob("config.json")]
    yield from _versus(
        "100 configs, all of different sizes",
        lambda: list(map(glucli.audit, varied)),
        llmviz=lambda: list(map(llmviz.fetch.load_spec, varied)),
    )
    for label, path in {
        "A safetensors file": weights,
        "92,000 tensors": index,
        "A GGUF": gguf,
    }.items():
        peer = partial(modelinfo.cli.analyze_model, str(path), None)
        yield from _versus(label, partial(glucli.audit, path), modelinfo=peer)
    peer = partial(gguf_inspect.parse_gguf, gguf, array_limit=6)
    yield from _versus("A GGUF", partial(glucli.audit, gguf), gguf_inspect=peer)


def scaling(folder: Path) -> Iterator[Row]:
    yield "Ten times the", "Usual", "Tenfold", "Time", "Memory"
    for label, job, make, usual in (
        ("layers (32)", glucli.audit, inputs.llama_file, 32),
        ("experts and tensors (64; 23,000)", glucli.audit, inputs.sharded_experts, 64),
        ("files (200)", glucli.lint, inputs.many_configs, 200),
    ):
        jobs = [partial(job, make(folder / f"{label}-{n}", n)) for n in (usual, 10 * usual)]
        small, large = race(*jobs)
        memory = _peak_bytes(jobs[1]) / _peak_bytes(jobs[0])
        yield label, duration(small), duration(large), f"{large / small:.1f}×", f"{memory:.1f}×"


def _peak_bytes(job: Job) -> int:
    tracemalloc.start()
    job()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak

"""Time glu beside its peers, and print Markdown tables: python -m benchmarks [SECTION...]"""

import shutil
import sys
import tempfile
import tracemalloc
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import gguf_inspect
import llmviz.fetch
import modelinfo.cli

import glucli
from benchmarks import inputs
from benchmarks import weights as large
from benchmarks.timing import Job, command, race
from glucli.wording import duration

HERE = Path(__file__).parent
Row = tuple[str, ...]
glu = partial(command, "glu")


def versus(label: str, ours: Job, **peers: Job) -> Iterator[Row]:
    for peer, job in peers.items():
        own, theirs = race(ours, job)
        name = peer.replace("_", " ")
        yield label, duration(own), name, duration(theirs), f"{theirs / own:.2f}×"


def startup(folder: Path) -> Iterator[Row]:
    yield "Command", "glu", "Floor", "Times the floor"
    config, weights = inputs.llama_config(folder / "a"), inputs.llama_file(folder / "b")
    own = inputs.many_configs(folder / "c", 1)
    floor = command("python", HERE / "floor.py")
    for label, job in {
        "`--help`": glu("--help"),
        "`size`": glu("size", "--d", 4096),
        "`audit`, a config": glu("audit", config),
        "`audit`, a safetensors file": glu("audit", weights),
        "`audit`, a GGUF": glu("audit", inputs.gguf_file(folder / "model.gguf")),
        "`lint`, a config": glu("lint", config),
        "`lint`, an in-house YAML file": glu("lint", own),
        "`diff`, two configs": glu("diff", config, config),
        "`explain`": glu("explain"),
        "`explain`, with a plot": glu("explain", "silu"),
        "`lint`, 1,000 configs": glu("lint", inputs.many_configs(folder / "d", 1000)),
        "`lint`, 50,000 other files": glu("lint", inputs.large_repository(folder / "e")),
    }.items():
        ours, least = race(job, floor)
        yield label, duration(ours), duration(least), f"{ours / least:.2f}"


def commands(folder: Path) -> Iterator[Row]:
    yield "Whole command", "glu", "Peer", "Its time", "glu's speed"
    config, weights = inputs.llama_config(folder / "a"), inputs.llama_file(folder / "b")
    index, gguf = inputs.sharded_experts(folder / "c"), inputs.gguf_file(folder / "model.gguf")
    yield from versus(
        "A config",
        glu("audit", config),
        llmviz=command("llmviz", "inspect", config),
        transformers=command("python", HERE / "meta_device.py", config),
    )
    for label, path in (("A safetensors file", weights), ("92,000 tensors", index)):
        yield from versus(label, glu("audit", path), modelinfo=command("modelinfo", path))
    yield from versus(
        "A GGUF",
        glu("audit", gguf),
        gguf_inspect=command("gguf-inspect", gguf),
        modelinfo=command("modelinfo", gguf),
        gguf_dump=command("gguf-dump", gguf),
    )


def api(folder: Path) -> Iterator[Row]:
    yield "Python call, warm", "glu", "Peer", "Its time", "glu's speed"
    config, weights = inputs.llama_config(folder / "a"), inputs.llama_file(folder / "b")
    index, gguf = inputs.sharded_experts(folder / "c"), inputs.gguf_file(folder / "model.gguf")
    peer = partial(llmviz.fetch.load_spec, str(config))
    yield from versus("A config", partial(glucli.audit, config), llmviz=peer)
    for label, path in (
        ("A safetensors file", weights),
        ("92,000 tensors", index),
        ("A GGUF", gguf),
    ):
        peer = partial(modelinfo.cli.analyze_model, str(path), None)
        yield from versus(label, partial(glucli.audit, path), modelinfo=peer)
    peer = partial(gguf_inspect.parse_gguf, gguf, array_limit=6)
    yield from versus("A GGUF", partial(glucli.audit, gguf), gguf_inspect=peer)


def values(folder: Path) -> Iterator[Row]:
    yield "4.2 GB of weights", "glu", "Peer", "Its time", "glu's speed"
    loop = partial(command, "python", HERE / "usual_loop.py")
    for label, model in {
        "bfloat16": ("bfloat16", 4096, 14336, 12),
        "float16": ("float16", 4096, 14336, 12),
        "448 small experts": ("bfloat16", 2048, 768, 7, 64),
    }.items():
        pair = large.write_pair(folder / "pair", *model)
        deep, scan = glu("audit", pair[0], "--deep"), loop("scan", pair[0])
        yield from versus(f"`audit --deep`, {label}", deep, the_usual_loop=scan)
        yield from versus(
            f"`diff`, {label}", glu("diff", *pair), the_usual_loop=loop("diff", *pair)
        )
        shutil.rmtree(folder / "pair")


def scaling(folder: Path) -> Iterator[Row]:
    yield "Ten times the", "TypicalChange", "Tenfold", "Time", "Memory"
    for label, job, make, usual in (
        ("layers (32)", glucli.audit, inputs.llama_file, 32),
        ("experts and tensors (256; 92,000)", glucli.audit, inputs.sharded_experts, 256),
        ("files (1,000)", glucli.lint, inputs.many_configs, 1000),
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


SECTIONS = {section.__name__: section for section in (startup, commands, api, values, scaling)}

for name in sys.argv[1:] or SECTIONS:
    with tempfile.TemporaryDirectory() as scratch:
        for number, row in enumerate(SECTIONS[name](Path(scratch))):
            print(
                f"| {' | '.join(row)} |" + ("" if number else f"\n{'|---' * len(row)}|"), flush=True
            )
    print()

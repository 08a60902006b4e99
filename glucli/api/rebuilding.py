"""Building a config again with other values, as `size` and `lint --base` ask."""

import json
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from msgspec.structs import replace

from glucli.configs.vocabulary import KV_HEADS, NAMES, fact_named
from glucli.errors import InputError
from glucli.ffn.model import Block, Evidence, Fact, Heads, KeyPath, Model, Stack
from glucli.formats.text.document import Document, leaves
from glucli.formats.text.parsing import parse_document
from glucli.rules.subject import Subject
from glucli.wording import bare


def once_each(build: Callable[[Document], Subject]) -> Callable[[Document], Subject]:
    """A search asks for the same values many times, and a build takes seconds."""
    built: dict[str, Subject] = {}

    def remembered(config: Document) -> Subject:
        if (values := repr(config.data)) not in built:
            built[values] = build(config)
        return built[values]

    return remembered


def with_count_keys(subject: Subject) -> Subject:
    """Point each count that was seen at the one key that has its name and its value.

    Heads that were not seen are the config's, where they can be of one stack only.
    """
    reading = subject.declared
    if not (reading and reading.origin == "built" and reading.model and reading.document):
        return subject
    values = leaves(reading.document.data)

    def keyed(stack: Stack, block: Block) -> Block:
        counts: dict[Fact, int | None] = {"layers": max(stack.layers, default=0) + 1}
        if block.role == "routed":
            counts |= {"experts": block.per_layer, "top_k": block.top_k}
        evidence = dict(block.evidence)
        for fact, count in counts.items():
            keys = [k for k, v in values.items() if v == count and fact_named(str(k[-1])) == fact]
            if len(keys) == 1:
                evidence[fact] = replace(evidence.get(fact, Evidence("as built")), key=keys[0])
        return replace(block, evidence=evidence)

    stacks = [replace(s, blocks=tuple(keyed(s, b) for b in s.blocks)) for s in reading.model.stacks]
    if len(stacks) == 1 and not stacks[0].heads and (heads := _heads(values, NAMES["heads"])):
        stacks = [replace(stacks[0], heads=heads, kv_heads=_heads(values, KV_HEADS))]
    return replace(subject, declared=replace(reading, model=Model(tuple(stacks))))


def _heads(values: Mapping[KeyPath, object], names: Collection[str]) -> Heads | None:
    match [(key, value) for key, value in values.items() if bare(str(key[-1])) in names]:
        case [(key, int(count))] if count > 0:
            return Heads(count, Evidence(f"{key[-1]} is {count}", key))
    return None


@contextmanager
def edited_copy(config: Document, data: Mapping[str, Any], root: str) -> Iterator[str | None]:
    """Give the path of a file like `config` that holds `data`, or None if no edit gives that.

    It lies among links to its neighbours under `root`, so that what it inherits is found.
    """
    if (text := _edited_text(config, data)) is None:
        yield None
        return
    real = Path(os.path.abspath(config.file))
    folder = Path(os.path.commonpath([root, real.parent]))
    with TemporaryDirectory(prefix="glu-") as temporary:
        copy = Path(temporary)
        for step in real.relative_to(folder).parts:
            copy.mkdir(exist_ok=True)
            for neighbour in folder.iterdir():
                if neighbour.name != step:
                    (copy / neighbour.name).symlink_to(neighbour)
            folder, copy = folder / step, copy / step
        copy.write_text(text, encoding="utf-8")
        yield str(copy)


def _edited_text(config: Document, data: Mapping[str, Any]) -> str | None:
    old, new, lines = leaves(config.data), leaves(data), config.text.split("\n")
    if old.keys() != new.keys():
        return None
    edits = [(at, new[key]) for key in new if new[key] != old[key] and (at := config.locate(key))]
    for at, value in sorted(edits, key=lambda edit: -edit[0].column):
        line, written = lines[at.line - 1], json.dumps(value, default=str)
        lines[at.line - 1] = line[: at.column - 1] + written + line[at.end_column - 1 :]
    text = "\n".join(lines)
    with suppress(InputError):
        reread = leaves(parse_document(config.file, text.encode(), json5=True).data)
        if all(str(reread.get(key)) == str(value) for key, value in new.items()):
            return text
    return None

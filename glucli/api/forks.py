"""Look in a project's own code for what its config says and the framework lacks.

A fork's files often look just like the framework's. Its code gives it away by spelling out the
very key or name that would be reported. That only casts doubt: no fact is taken from the code.
"""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from glucli.configs.unread import ASK_THE_CODE
from glucli.formats.text.document import Document
from glucli.reading.reading import MayShrink, OtherCode, Reading

_Trace = tuple[str, tuple[str, ...]]
"""What a source file does if it holds all of some patterns, and the patterns."""

_TWO_THIRDS = r"\b2(?:\.0?)? *(?:\*[^\n/]{1,60})?//? *3\b(?!\.[1-9])"


def allowing_for_own_code(reading: Reading) -> Reading:
    if reading.document is None:
        return reading
    in_house = reading.origin == "in-house"
    traces, kind = (_of_shrinking, MayShrink) if in_house else (_of_fork, OtherCode)
    for deed, patterns in traces(reading, reading.document):
        from glucli.sources.own_code import source_with

        if source := source_with(reading.document.file, *patterns):
            sign = kind(f"the project's {source} {deed}", ASK_THE_CODE, about=())
            return replace(reading, doubts=(sign, *reading.doubts))
    return reading


def _of_fork(reading: Reading, document: Document) -> Iterator[_Trace]:
    """Any project may mention transformers' keys, so there it must define the class too."""
    own_class = (_definition(document),) if reading.origin == "transformers" else ()
    for key, name in filter(None, (problem.unknown for problem in reading.problems)):
        mention = r"\b" + "[-_]".join(map(re.escape, re.split("[-_]", key.lstrip("-")))) + r"\b"
        if name is None:
            yield f"mentions {key}", (*own_class, mention)
        else:
            yield f"mentions {name}", (*own_class, f"[\"']{re.escape(name)}[\"']", mention)


def _definition(document: Document) -> str:
    model_type, classes = (document.data.get(key) for key in ("model_type", "architectures"))
    config = rf"\n    model_type(?:: str)? = [\"']{re.escape(str(model_type))}[\"']"
    names = classes if isinstance(classes, list) else []
    return "|".join([config, *(rf"\nclass {re.escape(str(name))}\(" for name in names)])


def _of_shrinking(reading: Reading, _: Document) -> Iterator[_Trace]:
    """Code with a gate often takes two thirds of a ratio of 4."""
    for _stack, block in reading.model.blocks() if reading.model else ():
        unit, width = block.unit, block.evidence.get("d_ff")
        is_wide = unit.gated and unit.d_model and unit.d_ff == 4 * unit.d_model
        if is_wide and width and width.rewrite and width.key:
            key = str(width.key[-1])
            yield f"has both {key} and a factor of 2/3", (rf"\b{re.escape(key)}\b", _TWO_THIRDS)

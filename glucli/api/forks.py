"""Look in a project's own code for what its config says and the framework lacks.

A fork's files often look just like the framework's. Its code gives it away by spelling out the
very key or name that would be reported, or by holding the FFN's class. That only casts doubt: no
fact is taken from the code.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from glucli.configs.unread import ASK_THE_CODE
from glucli.formats.text.document import Document
from glucli.reading.reading import Doubt, MayShrink, OtherCode, Reading

_Trace = tuple[str, tuple[str, ...]]
"""What a source file does if it holds all of some patterns, and the patterns."""

_TWO_THIRDS = r"\b2(?:\.0?)? *(?:\*[^\n/]{1,60})?//? *3\b(?!\.[1-9])"

# For each trainer: the files of its package that build the FFN, and their classes that do.
_FFN_CODE = {
    "megatron": ("transformer/mlp.py moe/experts.py model/transformer.py", r"\w*MLP"),
    "gpt-neox": ("model/transformer.py", r"\w*MLP|Gated_Activation"),
    "nemo": ("nlp/modules/common/megatron/mlp.py", r"\w*MLP"),
    "olmo": ("model.py", r"OLMo\w*Block|OLMo\w*FFN"),
    "litgpt": ("model.py", r"(?:GptNeox|LLaMA|Gemma)(?:MLP|MoE)"),
    "lingua": ("transformer.py", "FeedForward"),
    "nanotron": ("models/llama.py models/qwen.py models/starcoder2.py", r"\w*MLP|GLUActivation"),
    "llm-foundry": ("models/layers/ffn.py", "MPTMLP|MPTGLU"),
    "maxtext": ("layers/linears.py", "MlpBlock"),
}
_ACTIVATIONS = r"\w*(?:[GE]LU|eLU|iLU|Activation)\w*"


def own_copy(reading: Reading) -> tuple[list[Path], str]:
    """Return the project's files that hold the trainer's FFN, and a pattern for its parts."""
    if not (reading.document and reading.model and reading.origin in _FFN_CODE):
        return [], ""
    from glucli.sources.own_code import classes_beside

    tails, classes = _FFN_CODE[reading.origin]
    files = classes_beside(reading.document.file, tuple(tails.split()), classes)
    return files, f"{classes}|{_ACTIVATIONS}"


def doubting_own_copy(reading: Reading) -> Reading:
    """Most copies are untouched, so the figures and the findings stand, but not as certain."""
    if not (files := own_copy(reading)[0]):
        return reading
    what = f"this is what the published {reading.origin} builds, and the project's own"
    doubt = Doubt(f"{what} {os.path.relpath(files[0])} may differ", ASK_THE_CODE, about=())
    return replace(reading, doubts=(doubt, *reading.doubts))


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

"""A layer's other tensors that bear on its FFN, and which of them stand for each other."""

import re
from collections.abc import Iterable
from functools import cache

from msgspec import Struct

from glucli.ffn import words
from glucli.formats.binary.tensors import TensorIndex
from glucli.reading.stored import StoredUnit, projections_of

_LAYER = re.compile(r".*?(?:^|\.)\d+\.")
_NUMBER = re.compile(r"(?<![^.])\d+\.")
_NORM = re.compile(r"norm|(?:^|[._])ln(?:[._\d]|$)", re.IGNORECASE)
_OF_THE_FFN = (*words.FFN, "ffw", "ffn")
# What scales the FFN's output, or the stream that it joins, under a name that doesn't say so.
_OUTPUT_SCALE = re.compile(
    r"(layer_scalar|layer_output_scale|(lambda|gamma|layer_scale|ls)_?2|post_attention_residual"
    r"|layer_scale(_parameter)?|router)(\.|$)"
)
_COUNTERS = ("_extra_state", "tokens_per_expert", "num_batches_tracked")
_OLD_NAMES = {"gamma": "weight", "beta": "bias"}
_EXPERT_SCALES = ("router.per_expert_scale", "ffn_down_exps.scale")
# Tensors that llama.cpp's converter names by a rule of their own, and not by its table.
_TWINS = (
    _EXPERT_SCALES,
    ("router.scale", "ffn_gate_inp.scale"),
    ("layer_scalar", "layer_output_scale.weight"),
    ("pre_ff_layernorm.weight", "ffn_norm"),
)
_XIELU = ("alpha_n", "alpha_p", "beta", "eps")


class Neighbours(Struct, frozen=True):
    """One side's tensors in one layer, by their names within it."""

    index: TensorIndex
    head: str
    norms: dict[str, str]
    """Vectors as wide as the model, of which one may be the norm before the FFN."""
    others: dict[str, str]
    """What is named for the FFN but is no projection, router or such norm."""
    constants: dict[str, float] = {}
    """Those of the others that a GGUF keeps in its metadata."""

    @property
    def scales_experts(self) -> bool:
        return not self.others.keys().isdisjoint(_EXPERT_SCALES)


class LayerNames:
    """Finds each layer's tensors with one pass over a checkpoint's names."""

    def __init__(self, index: TensorIndex, units: list[StoredUnit]) -> None:
        self._index = index
        taken = {name for unit in units for name in _names_of(unit)}
        modules = {name.rpartition(".")[0] for name in taken if name.endswith("weight")}
        # A router's module can hold more that chooses experts, such as a table by token.
        modules -= {unit.router.logits.weight.rpartition(".")[0] for unit in units if unit.router}
        self._names: dict[str, list[str]] = {}
        for name in dict.fromkeys(name for shard in index.shards for name in shard.tensors):
            # llama.cpp multiplies any matrix by its scale.
            applied = index.format == "gguf" and name.endswith(".scale")
            if name not in taken and (applied or name.rpartition(".")[0] not in modules):
                self._names.setdefault(_outer_head(name), []).append(name)

    def around(self, unit: StoredUnit) -> Neighbours:
        head = _head(unit)
        found = Neighbours(self._index, head, {}, {})
        for name in self._names.get(_outer_head(unit.up.weight), ()):
            within = name.removeprefix(head)
            stem, dot, end = within.rpartition(".")
            key = stem + dot + _OLD_NAMES.get(end, end) if is_norm(stem) else within
            if not name.startswith(head) or name.endswith(_COUNTERS):
                continue
            wide = self._index.find(name)[0][1].shape == unit.up.shape[1:]
            inner = words.mentions(stem.rpartition(".")[2], ("sub_norm",))
            if wide and is_norm(key) and not inner:
                found.norms[key] = name
            elif of_the_ffn(key):
                found.others[key] = name
        for constant in _XIELU:
            each = self._index.metadata.get(f"xielu.{constant}")
            if isinstance(each, list) and unit.layer < len(each):
                key = f"mlp.act_fn.{constant}"
                found.others[key], found.constants[key] = key, each[unit.layer]
        return found


def is_norm(name: str) -> bool:
    return bool(_NORM.search(name))


def of_the_ffn(name: str) -> bool:
    return words.mentions(name, _OF_THE_FFN) or bool(_OUTPUT_SCALE.match(name))


def counterpart(key: str, own: Neighbours, other: Neighbours) -> str | None:
    """Return the other side's name within the layer for one of this side's tensors."""
    theirs = other.norms | other.others
    if key in theirs:
        return key
    for twin in (name for names in _TWINS if key in names for name in names):
        if twin in theirs:
            return twin
    sides = (side.index.metadata.get("general.architecture") for side in (own, other))
    architecture = str(next(filter(None, sides), "llama"))
    wanted = _in_gguf(architecture, own.head, key)
    found = (each for each in theirs if _in_gguf(architecture, other.head, each) == wanted)
    return next(found, None) if wanted else None


def _in_gguf(architecture: str, head: str, key: str) -> str | None:
    """llama.cpp's converter knows most namings, so its name for a tensor is common ground."""
    stem, _, end = key.rpartition(".")
    parts = (_NUMBER.sub("0.", head) + stem).split(".")
    table = _gguf_names(architecture)
    tails = (".".join(parts[start:]) for start in range(len(parts) - stem.count(".") - 1))
    names = (prefix + tail for tail in tails for prefix in ("", "model.", "transformer."))
    return next((f"{table[name]}.{end}" for name in names if name in table), None)


@cache
def _gguf_names(architecture: str) -> dict[str, str]:
    import gguf

    known = {name: each for each, name in gguf.MODEL_ARCH_NAMES.items()}
    names = gguf.get_tensor_name_map(known.get(architecture, gguf.MODEL_ARCH.LLAMA), 1)
    return {name: theirs for name, (_, theirs) in names.mapping.items()}


def _names_of(unit: StoredUnit) -> Iterable[str]:
    router = [unit.router.logits] if unit.router else []
    for projection in (*projections_of(unit).values(), *router):
        yield from filter(None, (projection.weight, projection.bias))
        yield from projection.companions.values()
    if unit.router and unit.router.selection_bias:
        yield unit.router.selection_bias


def _outer_head(name: str) -> str:
    return found[0] if (found := _LAYER.match(name)) else ""


def _head(unit: StoredUnit) -> str:
    """Return what the names of a layer's tensors begin with. Swin's has two numbers."""
    name = unit.up.weight
    staged = re.match(r".*\.\d+\.blocks\.\d+\.", name)
    return staged[0] if staged else _outer_head(name)

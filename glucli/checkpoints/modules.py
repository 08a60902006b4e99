"""Group tensors into modules: a weight with its bias, and its scales if it is quantized."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from math import prod

from msgspec import Struct

from glucli.checkpoints import packing
from glucli.checkpoints.layers import Group
from glucli.checkpoints.packing import Layout, PackedModule, Shape
from glucli.formats.binary.tensors import Tensor, TensorIndex
from glucli.reading.quantizer import Quantizer

# Parameters that hang on no module of their own join their suffix with an underscore.
_JOINED = {
    "_weight_scale_2": "weight_scale_2",
    "_weight_scale": "weight_scale",
    "_input_scale": "input_scale",
    "_scale_inv": "weight_scale_inv",
    **{f"_{suffix}": suffix for suffix in ("weight", "bias", "blocks", "scales", "scale")},
}
_JOINED_ENDS = tuple(_JOINED)
# torchao saves each part of a parameter as _weight_qdata, _weight_scale and so on.
_TORCHAO = re.compile(
    r"_(\w+?)_(qdata|scale_and_zero|zero_point|(?:act_pre_|act_quant_|(?:act_)?per_tensor_)?scale)"
)
_WRAPPERS = (".linear", ".base_layer")


class Module(Struct, frozen=True):
    name: str
    """Within its layer, without an expert's number."""
    group: Group
    names: Mapping[str, str]
    """Its tensors' names in the group, by suffix."""
    weight: str | None
    """The suffix of the tensor that holds its values."""
    layout: Layout

    def tensor(self, suffix: str) -> Tensor:
        return self.group.tensors[self.names[suffix]]

    @property
    def shape(self) -> Shape:
        """Logical; that of a 1×1 convolution is the matrix's."""
        shape = self.layout.shape
        return shape[:2] if len(shape) > 2 and set(shape[2:]) == {1} else shape

    @property
    def is_matrix(self) -> bool:
        return len(self.shape) in (2, 3)

    @property
    def biased(self) -> bool:
        return "bias" in self.names or "up_bias" in self.names

    @property
    def stored_name(self) -> str:
        return self.group.stored_name(self.names[self.weight or next(iter(self.names))])

    @property
    def stored_bytes(self) -> int:
        return sum(self.tensor(suffix).stored_bytes for suffix in self.names)

    def loose_params(self) -> Iterator[tuple[str, int]]:
        """Yield the suffix and size of each tensor that is neither the weight nor a quantizer's."""
        for suffix in self.names:
            side = self.layout.packing or suffix in packing.QUANTIZER_ONLY
            if suffix == "bias" or (suffix != self.weight and not side):
                yield suffix, prod(self.tensor(suffix).shape)


class ModuleReader:
    """Reads the modules of one checkpoint."""

    def __init__(self, index: TensorIndex, quantizer: Quantizer) -> None:
        self._index = index
        self._quantizer = quantizer
        self._records: dict[object, bytes] = {}

    def modules(self, head: str, group: Group) -> Iterator[Module]:
        grouped: dict[str, dict[str, str]] = defaultdict(dict)
        for name in group.tensors:
            module, suffix = split_suffix(name)
            if grouped[module].setdefault(suffix, name) != name:
                grouped[name] = {"weight": name}  # Such as both `scale` and `x_scale` beside x.
        _adopt_split_biases(grouped)
        for module, names in grouped.items():
            tensors = {suffix: group.tensors[name] for suffix, name in names.items()}
            weight = _weight_suffix(tensors)
            layout = Layout(())
            if weight:
                read = partial(self._record, head, group, names, weight)
                declared = self._quantizer.exceptions.get(head + module, self._quantizer.packing)
                described = self._described(head, group, names[weight])
                layout = packing.layout_of(weight, PackedModule(tensors, read, declared, described))
            yield Module(module, group, names, weight, layout)

    def _described(self, head: str, group: Group, name: str) -> object:
        """Return torchao's record of the parameter that a tensor is part of."""
        module, _, last = (head + group.stored_name(name)).rpartition(".")
        part = _TORCHAO.fullmatch(last)
        return part and self._index.metadata.get(f"{module}.{part[1]}")

    def _record(
        self, head: str, group: Group, names: Mapping[str, str], weight: str, suffix: str
    ) -> bytes:
        """Read once for all layers that pack a module alike: each read may be a request."""
        key = head.rstrip("0123456789."), names[suffix], group.tensors[names[weight]].shape
        if key not in self._records:
            self._records[key] = self._index.read(head + group.stored_name(names[suffix]))
        return self._records[key]


def split_suffix(name: str) -> tuple[str, str]:
    """Return a tensor's module and its part in it: mlp.up_proj and qweight."""
    module, _, suffix = name.rpartition(".")
    if (at := name.find("weight.")) > 0 and name[at - 1] in "._":  # up_proj.weight.absmax
        module, suffix = name[: at - 1], name[at + len("weight.") :]
    elif suffix[:1] == "_" and (part := _TORCHAO.fullmatch(suffix)):
        module, suffix = module if part[1] == "weight" else f"{module}.{part[1]}", part[2]
    elif suffix not in packing.SUFFIXES:
        module, suffix = name, "weight"
        if name.endswith(_JOINED_ENDS):
            end = next(filter(name.endswith, _JOINED))
            module, suffix = name.removesuffix(end), _JOINED[end]
    return (module.rpartition(".")[0] if module.endswith(_WRAPPERS) else module), suffix


def _adopt_split_biases(grouped: dict[str, dict[str, str]]) -> None:
    """On saving some families, transformers fuses gate and up but leaves their biases apart."""
    for fused in [module for module in grouped if module.endswith("gate_up_proj")]:
        for half in ("gate", "up"):
            own = f"{fused.removesuffix('gate_up_proj')}{half}_proj"
            if own in grouped and grouped[own].keys() == {"bias"}:
                grouped[fused][f"{half}_bias"] = grouped.pop(own)["bias"]


def _weight_suffix(tensors: Mapping[str, Tensor]) -> str | None:
    if "weight" in tensors:
        return "weight"
    # A lone float tensor that happens to be called B or blocks packs nothing.
    packed = (suffix for suffix in packing.READERS if suffix in tensors and len(tensors) > 1)
    narrow = (suffix for suffix in packed if tensors[suffix].dtype.startswith(("I", "U", "F8")))
    return next(narrow, None)

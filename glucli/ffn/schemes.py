"""What each quantization scheme asks of d_model and d_ff.

Groups run along a matrix's input: D for gate and up, F for down. Tensor parallelism cuts F,
so a serving stack needs whole groups on each rank. The sources are in docs/deployment.md.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Literal

from msgspec import Struct

from glucli.errors import choose
from glucli.ffn import ggml

Effect = Literal["refused", "doubtful", "fallback", "padded"]

_GROUPS = (32, 64, 128)
_FINEST = 32  # No kernel for experts takes scales on a finer grid.


class Requirement(Struct, frozen=True):
    """The multiples that two sizes should be, and what happens when either is not."""

    effect: Effect
    d_model: int
    d_ff: int
    consequence: str
    per_rank: bool = True
    """`d_ff` applies to one rank's share of the width."""
    bad_groups: str = ""
    """What is wrong with the group size itself, where no width would help."""


class Placement(Struct, frozen=True):
    group: int
    d_model: int
    gated: bool
    routed: bool
    ranks: int
    """The pieces that d_ff is cut into."""
    engine: str

    @property
    def refusal(self) -> str:
        """A trainer loads no quantized weights, so its models are taken to be served by vLLM."""
        return f"{'SGLang' if self.engine == 'sglang' else 'vLLM'} refuses to load it"


class MatrixSite(Struct, frozen=True):
    """What a quantizer chooses a matrix's type by."""

    row: int
    """Its input width."""
    is_down: bool = False
    layer: int = 0
    depth: int = 1


class StoredType(Struct, frozen=True):
    name: str
    bits: float


class Scheme(Struct, frozen=True):
    """What `--quant` names: the demands on d_model and d_ff that some formats share."""

    name: str
    group: int
    bits: float
    """Per weight, scales included. A preset may give down more."""
    needs: Callable[[Placement], Iterable[Requirement]]
    """The gravest first."""
    group_sizes: tuple[int, ...] = ()
    """The choices, where there are any."""
    mix: Callable[[MatrixSite], float] | None = None
    """A preset's bits for each matrix."""
    substitute: Callable[[MatrixSite], StoredType | None] = lambda site: None
    """What a matrix whose rows end inside a group is stored as."""
    runtime: str | None = None
    """The program that runs it, where that is none of the engines."""
    base: str | None = None
    """The scheme that a file made with this preset is found to be in."""

    def meant_bits(self, site: MatrixSite) -> float:
        return self.mix(site) if self.mix else self.bits


def _bad_groups(effect: Effect, at: Placement, consequence: str) -> Iterator[Requirement]:
    if at.group not in (-1, *_GROUPS) and at.engine != "sglang":
        fault = f"groups of {at.group} are not 32, 64, 128 or -1"
        yield Requirement(effect, 1, 1, consequence, bad_groups=fault)


def _whole_groups(at: Placement) -> Iterator[Requirement]:
    # With one scale a row, only packing into 32-bit words is left.
    multiple = at.group if at.group > 0 else 8
    yield Requirement("refused", multiple, multiple, at.refusal)


def _halved_groups(at: Placement) -> Iterator[Requirement]:
    """Experts that Marlin can't take go to a kernel that halves the groups until they fit."""
    finest, slower = at.group if at.group > 0 else 8, "vLLM runs a slower expert kernel"
    while finest % 2 == 0 and finest >= 2 * _FINEST:
        finest //= 2
    yield Requirement("refused", finest, finest, at.refusal)
    yield Requirement("fallback", 128, max(1, at.group), slower)
    yield from _bad_groups("fallback", at, slower)


def _gptq(at: Placement) -> Iterable[Requirement]:
    if at.routed:
        return _halved_groups(at)
    return *_bad_groups("refused", at, at.refusal), *_whole_groups(at)


def _awq(at: Placement) -> Iterator[Requirement]:
    if at.routed:
        yield from _halved_groups(at)
        return
    if at.group < 0 and at.ranks > 1:
        fault = f"one group for a whole row can't span {at.ranks} ranks"
        yield Requirement("refused", 1, 1, at.refusal, bad_groups=fault)
    yield from _whole_groups(at)
    yield from _bad_groups("fallback", at, "vLLM runs a slower kernel")


def _compressed_integers(at: Placement) -> Iterable[Requirement]:
    return _whole_groups(at) if at.group > 0 else ()


def _whole_fp8_blocks(at: Placement) -> Iterator[Requirement]:
    if at.routed or at.ranks > 1 or (at.gated and at.engine == "sglang"):
        yield Requirement("refused", 1, at.group, at.refusal)
    elif at.gated:  # Gate and up are fused, and only the last of them may be ragged.
        yield Requirement("doubtful", 1, at.group, "some versions of vLLM refuse to load it")


def _refined_fp8_blocks(at: Placement) -> Iterator[Requirement]:
    """The loader for `quant_method: fp8` can repeat an expert's scales on a finer grid."""
    sglang = at.engine == "sglang"
    if not at.routed or at.d_model % (at.group if sglang else _FINEST):
        yield from _whole_fp8_blocks(at)
        return
    if sglang:
        yield Requirement("refused", 1, at.group, at.refusal, per_rank=False)
    yield Requirement("refused", 1, _FINEST, at.refusal)
    yield Requirement("fallback", 1, at.group, "it loads, but only on the Triton expert kernel")


def _mxfp4(at: Placement) -> Iterator[Requirement]:
    yield Requirement("refused", at.group, at.group, "the format can't store it", per_rank=False)
    if at.routed:
        yield Requirement("padded", 256, 128, "vLLM's Marlin kernel pads it")


def _whole_blocks(at: Placement) -> Iterator[Requirement]:
    yield Requirement("refused", at.group, at.group, "its kernels refuse it")


def _falls_back(consequence: str) -> Callable[[Placement], Iterable[Requirement]]:
    return lambda at: [Requirement("fallback", at.group, at.group, consequence, per_rank=False)]


def _mlx(at: Placement) -> Iterator[Requirement]:
    if at.group not in _GROUPS:
        fault = f"groups of {at.group} are not 32, 64 or 128"
        yield Requirement("refused", 1, 1, "MLX refuses them", bad_groups=fault)
    else:
        yield from _falls_back("mlx-lm silently leaves those matrices unquantized")(at)


def _ggml_scheme(name: str) -> Scheme:
    preset = ggml.PRESETS.get(name) or ggml.Preset(name, lambda layer, depth: name)

    def meant(site: MatrixSite) -> str:
        return preset.down(site.layer, site.depth) if site.is_down else preset.base

    def substitute(site: MatrixSite) -> StoredType | None:
        stored = ggml.fallback_type(meant(site), site.row)
        return StoredType(stored, ggml.BITS[stored]) if stored else None

    return Scheme(
        name.lower(),
        ggml.BLOCKS[preset.base],
        ggml.BITS[preset.base],
        _falls_back("llama.cpp stores those matrices in a larger type"),
        mix=lambda site: ggml.BITS[meant(site)],
        substitute=substitute,
        runtime="llama.cpp",
        base=preset.base.lower(),
    )


_UNQUANTIZED = StoredType("16-bit floats", 16)
SCHEMES = {
    scheme.name: scheme
    for scheme in (
        Scheme("gptq", 128, 4.15625, _gptq, _GROUPS),
        Scheme("awq", 128, 4.15625, _awq, _GROUPS),
        Scheme("ct-int", 128, 4.125, _compressed_integers, _GROUPS),
        Scheme("fp8-block", 128, 8.002, _refined_fp8_blocks),
        Scheme("ct-fp8-block", 128, 8.002, _whole_fp8_blocks),
        Scheme("te-fp8", 16, 8, _whole_blocks),
        Scheme("mxfp8", 32, 8.25, _whole_blocks),
        Scheme("mxfp4", 32, 4.25, _mxfp4),
        Scheme("nvfp4", 16, 4.5, _whole_blocks),
        Scheme("nf4", 64, 4.5, _falls_back("bitsandbytes runs its slow kernel")),
        Scheme("mlx-4bit", 64, 4.5, _mlx, _GROUPS, None, lambda site: _UNQUANTIZED, "MLX"),
    )
}
_GGML = (*(name for name, block in ggml.BLOCKS.items() if block > 1), *ggml.PRESETS)
SCHEMES |= {name.lower(): _ggml_scheme(name) for name in _GGML if name.lower() not in SCHEMES}


def scheme_named(name: str) -> Scheme:
    return choose("quantization", name, SCHEMES | {"w4a16": SCHEMES["ct-int"]})

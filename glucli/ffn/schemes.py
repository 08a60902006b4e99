"""What each quantization scheme asks of d_model and d_ff.

Groups run along a matrix's input: D for gate and up, F for down. Tensor parallelism cuts F,
so a serving stack needs whole groups on each rank. The sources are in docs/deployment.md.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Literal

from msgspec import Struct

from glucli.errors import choose
from glucli.ffn.ggml import GGML_TYPES

Effect = Literal["refused", "doubtful", "fallback", "padded"]


class Requirement(Struct, frozen=True):
    """The multiples that two sizes should be, and what happens when either is not."""

    effect: Effect
    d_model: int
    d_ff: int
    consequence: str
    per_rank: bool = True
    """`d_ff` applies to one rank's share of the width."""


class Placement(Struct, frozen=True):
    group: int
    routed: bool
    tp: int


class Scheme(Struct, frozen=True):
    """What `--quant` names: the demands on d_model and d_ff that some formats share."""

    name: str
    group: int
    bits: float
    """Per weight, scales included."""
    needs: Callable[[Placement], Iterable[Requirement]]
    """The gravest first."""
    group_sizes: tuple[int, ...] = ()
    """The choices, where there are any."""
    fallback_bits: Callable[[int], float] | None = None
    """Bits per weight of a matrix whose input width the group does not divide."""


def _grouped_integers(at: Placement) -> Iterator[Requirement]:
    if at.group < 0:  # One scale a row, so only packing into 32-bit words is left.
        yield Requirement("refused", 8, 8, "vLLM refuses to load it")
    elif not at.routed:
        yield Requirement("refused", at.group, at.group, "vLLM refuses to load it")
    else:
        yield Requirement("refused", 32, 32, "vLLM refuses to load it")
        yield Requirement("fallback", 128, max(64, at.group), "vLLM runs a slower expert kernel")


def _fp8_blocks(at: Placement) -> Iterator[Requirement]:
    if at.routed or at.tp > 1:
        yield Requirement("refused", 1, at.group, "vLLM refuses to load it")
    else:
        yield Requirement("doubtful", 1, at.group, "some versions of vLLM refuse to load it")


def _mxfp4(at: Placement) -> Iterator[Requirement]:
    yield Requirement("refused", at.group, at.group, "the format can't store it", per_rank=False)
    if at.routed:
        yield Requirement("padded", 256, 128, "vLLM's Marlin kernel pads it")


def _whole_blocks(at: Placement) -> Iterator[Requirement]:
    yield Requirement("refused", at.group, at.group, "its kernels refuse it")


def _falls_back(consequence: str) -> Callable[[Placement], Iterable[Requirement]]:
    return lambda at: [Requirement("fallback", at.group, at.group, consequence, per_rank=False)]


def _ggml_scheme(dtype: str, block: int, size: int) -> Scheme:
    needs = _falls_back("llama.cpp stores those matrices in a larger type")
    # Other blocks of 256 fall back to Q4_0 or IQ4_NL, and rows that 32 doesn't divide to F16.
    larger = {"Q4_K": 5.5, "Q5_K": 6, "Q6_K": 8.5, "Q8_K": 8.5}.get(dtype, 4.5)
    fallback = (lambda row: 16 if row % 32 else larger) if block in (32, 256) else None
    return Scheme(dtype.lower(), block, 8 * size / block, needs, (), fallback)


_GROUPS = (32, 64, 128)
_LEFT_UNQUANTIZED = _falls_back("mlx-lm silently leaves those matrices unquantized")
SCHEMES = {
    scheme.name: scheme
    for scheme in (
        Scheme("gptq", 128, 4.15625, _grouped_integers, _GROUPS),
        Scheme("awq", 128, 4.15625, _grouped_integers, _GROUPS),
        Scheme("fp8-block", 128, 8.002, _fp8_blocks),
        Scheme("te-fp8", 16, 8, _whole_blocks),
        Scheme("mxfp8", 32, 8.25, _whole_blocks),
        Scheme("mxfp4", 32, 4.25, _mxfp4),
        Scheme("nvfp4", 16, 4.5, _whole_blocks),
        Scheme("nf4", 64, 4.5, _falls_back("bitsandbytes runs its slow kernel")),
        Scheme("mlx-4bit", 64, 4.5, _LEFT_UNQUANTIZED, _GROUPS, lambda row: 16),
    )
}
_GGML = [kind for kind in GGML_TYPES.values() if kind[1] > 1]
SCHEMES |= {
    kind[0].lower(): _ggml_scheme(*kind) for kind in _GGML if kind[0].lower() not in SCHEMES
}
# llama.cpp's presets mix types that share one block length.
_NAMES = SCHEMES | {f"q{n}_k_{size}": SCHEMES[f"q{n}_k"] for n in "345" for size in "sm"}


def scheme_named(name: str) -> Scheme:
    return choose("quantization", name, _NAMES)

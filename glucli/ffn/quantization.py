"""Quantization: each `Format` that weights are stored in, and the `Scheme` that it deploys as.

Groups run along a matrix's input: D for gate and up, F for down. Tensor parallelism cuts F,
so a serving stack needs whole groups on each rank. The sources are in docs/deployment.md.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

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


class Format(Struct, frozen=True):
    """One way of storing a quantized matrix. `checkpoints.packing` tells it from headers."""

    name: str
    title: str
    """For people. {bits} and {dtype} stand for a matrix's own."""
    scheme: str | None = None
    """A name in SCHEMES."""
    scheme_applies: Callable[["Packing"], bool] = lambda packing: True
    config_names: tuple[str, ...] = ()
    """Its `checkpoint_format`, `quant_method`, `mode` or `quant_algo` in a config."""
    decoder: str | None = None
    """A name in `weights.dequantize.DECODERS`."""
    error: Callable[[float], float] = lambda bits: 5 / 2**bits
    """About twice the relative RMS error that it puts on normally distributed weights."""
    as_saved: bool = False
    """Only the number type changes, so a matrix that its model keeps as [in, out] stays so."""
    placeholder_biases: bool = False
    """Its files may give every layer a bias, of zeros where the model has none."""
    exponent_scales: bool = False
    """Its scales are bytes that hold a power of two."""
    zeros_less_one: bool = False
    """Its zero points are stored less one."""
    rescales_channels: bool = False
    """Its quantizer may divide the activation's output by a factor for each channel."""


class Packing(Struct, frozen=True):
    """A format, with the sizes that one matrix or one config gives it."""

    format: Format
    bits: float | None = None
    group_size: int | None = None
    block: tuple[int, int] | None = None
    """The tile that shares a scale, in block-scaled FP8."""

    def label(self, dtype: str) -> str:
        title = self.format.title if self.bits else self.format.title.removesuffix(_BITS)
        return title.format(bits=self.bits, dtype=dtype) + (" block" if self.block else "")

    @property
    def scheme(self) -> Scheme | None:
        """The scheme whose demands on a width really apply."""
        return SCHEMES.get(self.format.scheme or "") if self.format.scheme_applies(self) else None


def ggml_format(dtype: str) -> Format:
    """Also for a type that is newer than glu. Its bits include the scales, unlike the others'."""
    scheme = dtype.lower() if dtype.lower() in SCHEMES else None
    return Format(dtype, "{dtype}", scheme, decoder="ggml", error=lambda bits: 4 / 2**bits)


_BITS = " {bits}-bit"
_GPTQ = Format("gptq", "GPTQ" + _BITS, "gptq", decoder="gptq", placeholder_biases=True)
_AWQ = Format("awq", "AWQ" + _BITS, "awq")
_FP8 = Format("fp8", "FP8", "fp8-block", decoder="fp8", error=lambda bits: 0.08, as_saved=True)
FORMATS = {
    each.name: each
    for each in (
        replace(_GPTQ, config_names=("gptq",), zeros_less_one=True),
        replace(_GPTQ, name="gptq-v2", config_names=("gptq_v2",)),
        Format("marlin", "Marlin" + _BITS, placeholder_biases=True),
        replace(_AWQ, config_names=("awq",), decoder="awq", rescales_channels=True),
        replace(_AWQ, name="awq-gemv"),
        replace(_AWQ, name="awq-gemv-fast"),
        # Serving stacks run its grouped integers through GPTQ's kernels.
        Format("ct-int", "compressed-tensors" + _BITS, "gptq", lambda p: (p.group_size or 0) > 0),
        replace(_FP8, config_names=("fp8",), scheme_applies=lambda p: p.block == (128, 128)),
        replace(_FP8, name="mxfp8", scheme="mxfp8", config_names=("mxfp8",), exponent_scales=True),
        Format(
            "mxfp4",
            "MXFP4",
            "mxfp4",
            config_names=("mxfp4",),
            decoder="mxfp4",
            exponent_scales=True,
        ),
        Format("nvfp4", "NVFP4", "nvfp4", config_names=("nvfp4",)),
        Format("mlx", "MLX" + _BITS, "mlx-4bit", lambda p: p.bits == 4),
        Format("bnb-4bit", "bitsandbytes {dtype}", "nf4"),
        Format("bnb-8bit", "bitsandbytes" + _BITS),
        Format("int8", "INT8"),
        Format("hqq", "HQQ"),
        Format("exl2", "EXL2"),
        Format("narrow-float", "{dtype}"),
        Format("unknown", "an unknown packing"),
    )
}

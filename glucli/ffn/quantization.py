"""Each format that quantized weights are stored in."""

from collections.abc import Callable
from math import ceil

from msgspec import Struct
from msgspec.structs import replace

from glucli.ffn.schemes import SCHEMES, Scheme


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
    planar: bool = False
    """At 3 bits, the low two bits of 32 fields are stored before their third."""
    calibrated: bool = True
    """Quantizers that write it may move weights to spare the output, as GPTQ does."""
    even_steps: bool = False
    """Its levels are whole multiples of a scale, give or take an offset."""
    codebook: bool = False
    """Several weights are rounded together, to an entry of a table."""
    plain_title: str = ""
    """For people, where no one matrix is meant and `title` says too little without one."""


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
    def level_bits(self) -> int:
        """GGML's bits include the scales, which take up to one."""
        bits = self.bits or 4
        return ceil(bits) - 1 if self.format.decoder == "ggml" else int(bits)

    @property
    def scheme(self) -> Scheme | None:
        """The scheme whose demands on a width really apply."""
        return SCHEMES.get(self.format.scheme or "") if self.format.scheme_applies(self) else None


def ggml_format(dtype: str) -> Format:
    """Also for a type that is newer than glu. Its bits include the scales, unlike the others'."""
    scheme = dtype.lower() if dtype.lower() in SCHEMES else None
    return Format(
        dtype,
        "{dtype}",
        scheme,
        decoder="ggml",
        error=lambda bits: 4 / 2**bits,
        calibrated=False,
        even_steps=dtype.startswith("Q"),
        codebook=dtype.startswith(("IQ1", "IQ2", "IQ3")),
    )


def storage_title(name: str) -> str:
    """Word a name in FORMATS for people. A number type's name stays as it is."""
    known = FORMATS.get(name)
    return (known.plain_title or known.title.removesuffix(_BITS)) if known else name


_BITS = " {bits}-bit"
_GPTQ = Format(
    "gptq", "GPTQ" + _BITS, "gptq", decoder="gptq", even_steps=True, placeholder_biases=True
)
_AWQ = Format("awq", "AWQ" + _BITS, "awq", even_steps=True)
_FP8 = Format("fp8", "FP8", "fp8-block", decoder="fp8", error=lambda bits: 0.08, as_saved=True)
_FP8_BLOCK = replace(_FP8, config_names=("fp8",), scheme_applies=lambda p: p.block == (128, 128))
FORMATS = {
    each.name: each
    for each in (
        replace(_GPTQ, config_names=("gptq",), zeros_less_one=True),
        replace(_GPTQ, name="gptq-v2", config_names=("gptq_v2",)),
        replace(_GPTQ, name="gptq-p", config_names=("gptq_p",), planar=True),
        Format("marlin", "Marlin" + _BITS, placeholder_biases=True),
        replace(_AWQ, config_names=("awq",), decoder="awq"),
        replace(_AWQ, name="awq-gemv", plain_title="AWQ GEMV"),
        replace(_AWQ, name="awq-gemv-fast", plain_title="AWQ GEMV-fast"),
        Format(
            "ct-int",
            "compressed-tensors" + _BITS,
            "ct-int",
            lambda p: (p.group_size or 0) > 0,
            decoder="ct-int",
            even_steps=True,
        ),
        _FP8_BLOCK,
        replace(
            _FP8_BLOCK, name="ct-fp8", scheme="ct-fp8-block", config_names=("float-quantized",)
        ),
        replace(_FP8, name="mxfp8", scheme="mxfp8", config_names=("mxfp8",), exponent_scales=True),
        Format(
            "mxfp4",
            "MXFP4",
            "mxfp4",
            config_names=("mxfp4",),
            decoder="mxfp4",
            exponent_scales=True,
        ),
        Format(
            "nvfp4",
            "NVFP4",
            "nvfp4",
            config_names=("nvfp4",),
            decoder="nvfp4",
            error=lambda bits: 0.19,
        ),
        Format(
            "mlx", "MLX" + _BITS, "mlx-4bit", lambda p: p.bits == 4, decoder="mlx", even_steps=True
        ),
        Format(
            "bnb-4bit",
            "bitsandbytes {dtype}",
            "nf4",
            decoder="bnb-4bit",
            calibrated=False,
            plain_title="bitsandbytes 4-bit",
        ),
        Format(
            "bnb-8bit",
            "bitsandbytes" + _BITS,
            decoder="bnb-8bit",
            calibrated=False,
            plain_title="bitsandbytes 8-bit",
        ),
        Format("int8", "INT{bits}", decoder="int8", even_steps=True, plain_title="INT8"),
        Format("torchao", "torchao"),
        Format("quanto", "quanto"),
        Format("hqq", "HQQ"),
        Format("exl2", "EXL2"),
        Format("narrow-float", "{dtype}", plain_title="a narrow float type"),
        Format("unknown", "an unknown packing"),
    )
}

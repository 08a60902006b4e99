"""The shapes that encoder-decoders and vision and audio towers share."""

from collections.abc import Callable

from glucli.configs.transformers.config import Config, UnknownError
from glucli.configs.transformers.family import Family, SizeRule, size_of
from glucli.configs.transformers.formulas import either, times, unless_in
from glucli.configs.transformers.patterns import GATED, PLAIN

_MOST_STAGES = 16

VIT = PLAIN.but(kind="vision")
GATED_VIT = GATED.but(kind="vision")
RATIO_VIT = VIT.but(d_ff=times("mlp_ratio")).given(mlp_ratio=4)
SAM_VIT = RATIO_VIT.but(d_ff=either("mlp_dim", times("mlp_ratio")))


def _dinov2_width(c: Config) -> int:
    width = times("mlp_ratio")(c)
    return (int(width * 2 / 3) + 7) // 8 * 8 if c.flag("use_swiglu_ffn") else width


DINOV2 = RATIO_VIT.but(
    gated="use_swiglu_ffn",
    activation=lambda c: "silu" if c.flag("use_swiglu_ffn") else c.activation("hidden_act"),
    d_ff=_dinov2_width,
).given(use_swiglu_ffn=False)

AUDIO = PLAIN.but(kind="audio")
CONFORMER = AUDIO.but(per_layer=2)
"""Each layer has an FFN before its attention and another after it."""

FAIRSEQ = PLAIN.but(activation="activation_function").given(activation_function="gelu")
_ENCODER = FAIRSEQ.but(d_model="d_model", d_ff="encoder_ffn_dim", layers="encoder_layers")
WHISPER_ENCODER = _ENCODER.but(kind="audio")
BART = _ENCODER.but(stack="encoder", where=unless_in("ForCausalLM", "Decoder")).plus(
    stack="decoder",
    d_ff="decoder_ffn_dim",
    layers="decoder_layers",
    where=unless_in("Encoder", "ForAudioClassification"),
)


def bart(d_model: int, d_ff: int, layers: int) -> Family:
    """BART, with the same default sizes in its encoder and its decoder."""
    family = BART.sized(d_model, d_ff, layers).given(decoder_ffn_dim=d_ff, decoder_layers=layers)
    return family.aliased(hidden_size="d_model", num_hidden_layers="encoder_layers")


def stage(c: Config, depths: str = "depths") -> int:
    """Return the stage that this layer is in, given the key that lists each stage's depth."""
    remaining = c.layer
    for number, depth in enumerate(_stage_depths(c, depths)):
        if (remaining := remaining - depth) < 0:
            return number
    raise UnknownError(depths)


def all_stages(depths: str = "depths") -> Callable[[Config], int]:
    """The layers of all stages, counted straight through."""
    return lambda c: sum(_stage_depths(c, depths))


def _stage_depths(c: Config, depths: str) -> list[int]:
    if c.length(depths) > _MOST_STAGES:
        c.refuse(depths, f"a list of at most {_MOST_STAGES} stages")
        raise UnknownError(depths)
    return c.sizes(depths)


def doubling(first: str, depths: str = "depths") -> Callable[[Config], int]:
    """A width that doubles at each stage."""
    return lambda c: c[first] << stage(c, depths)


def by_stage(widths: str, depths: str = "depths") -> Callable[[Config], int]:
    """A width that is listed for each stage."""
    return lambda c: c[f"{widths}.{stage(c, depths)}"]


def staged(d_model: SizeRule, ratio: str | int = "mlp_ratio", depths: str = "depths") -> Family:
    """A pyramid of stages. The ratio is a constant, or the key of one or of a list of them."""

    def d_ff(c: Config) -> int:
        if isinstance(ratio, int):
            return ratio * size_of(d_model, c)
        listed = isinstance(c.raw(ratio), list | tuple)
        return int(
            c.number(f"{ratio}.{stage(c, depths)}" if listed else ratio) * size_of(d_model, c)
        )

    return VIT.but(d_model=d_model, d_ff=d_ff, layers=all_stages(depths))


SWIN = staged(doubling("embed_dim")).given(embed_dim=96, depths=(2, 2, 6, 2), mlp_ratio=4)

"""Encoder-decoders for text, speech and time series."""

from collections.abc import Callable

from msgspec.structs import replace

from glucli.configs.transformers.composites import auto, composed, encoder_decoder, own
from glucli.configs.transformers.config import Config
from glucli.configs.transformers.family import Family, Recipe, SizeRule, alike, is_on
from glucli.configs.transformers.formulas import fixed, only_in, unless_in
from glucli.configs.transformers.patterns import GATED, T5
from glucli.configs.transformers.tower_patterns import BART, GATED_VIT, bart

_T5GEMMA = GATED.but(activation="hidden_activation").given(hidden_activation="gelu_pytorch_tanh")


def _sparse(family: Family, where: Callable[[Config, str], bool], top_k: SizeRule) -> Family:
    """Put experts in the layers of each stack for which `where(config, stack)` holds."""

    def split(ffn: Recipe) -> tuple[Recipe, Recipe]:
        def sparse(c: Config) -> bool:
            return where(c, str(ffn.stack))

        dense = replace(ffn, where=lambda c: is_on(ffn.where, c) and not sparse(c))
        routed = replace(ffn, role="routed", per_layer="num_experts", top_k=top_k)
        return dense, replace(routed, where=lambda c: is_on(ffn.where, c) and sparse(c))

    return replace(family, ffns=tuple(half for ffn in family.ffns for half in split(ffn)))


def _switch_is_sparse(c: Config, stack: str) -> bool:
    layers = c.get("num_decoder_layers") if stack == "decoder" else None
    layers = layers or c.before_aliases["num_layers"]
    step = layers // (c.count(f"num_sparse_{stack}_layers") or 1)
    if c.has(f"{stack}_sparse_step"):  # A saved step overrides the one that is worked out.
        step = c.count(f"{stack}_sparse_step")
    return step == 1 or (step > 0 and c.layer % step == 1)


def _nllb_is_sparse(c: Config, stack: str) -> bool:
    step = c.count(f"{stack}_sparse_step")
    return step > 0 and (c.layer + 1) % step == 0


def _udop_activation(c: Config) -> str:
    """Unlike T5, it takes gated-gelu literally."""
    key = "dense_act_fn" if c.has("dense_act_fn") else "feed_forward_proj"
    return c.activation(key, prefix="gated-")


# For relatives in which dense_act_fn does not follow feed_forward_proj.
_UNCHECKED_T5 = replace(T5, checks=())
_SEAMLESS = (
    BART.but(d_model="hidden_size")
    .but("encoder", where=unless_in("ForSpeechTo"))
    .plus(
        stack="speech_encoder",
        kind="audio",
        activation="speech_encoder_hidden_act",
        d_ff="speech_encoder_intermediate_size",
        layers="speech_encoder_layers",
        per_layer=2,
        where=unless_in("ForTextTo", "TextToUnit"),
    )
    # One more FFN follows the conformer layers.
    .plus(
        stack="speech_encoder",
        kind="audio",
        activation=fixed("relu"),
        d_ff="speech_encoder_intermediate_size",
        layers=1,
        first_layer="speech_encoder_layers",
        where=unless_in("ForTextTo", "TextToUnit"),
    )
    .plus(
        stack="t2u_encoder",
        d_ff="t2u_encoder_ffn_dim",
        layers="t2u_encoder_layers",
        where=unless_in("ToText"),
    )
    .doubting("only its text-to-unit part or its vocoder is built", only_in("ToUnit", "HifiGan"))
    .given(activation_function="relu", speech_encoder_hidden_act="swish")
    .sized(1024, 8192, 24)
    .given(decoder_ffn_dim=8192, decoder_layers=24, t2u_encoder_ffn_dim=8192, t2u_encoder_layers=6)
    .given(speech_encoder_intermediate_size=4096, speech_encoder_layers=24)
)

FAMILIES = {
    "t5": T5.sized(512, 2048, 6),
    "mt5": T5.sized(512, 1024, 8, feed_forward_proj="gated-gelu"),
    "umt5": T5.sized(512, 1024, 8, feed_forward_proj="gated-gelu"),
    "longt5": T5.sized(512, 2048, 6),
    "udop": _UNCHECKED_T5.but(activation=_udop_activation).sized(1024, 4096, 24),
    "pop2piano": _UNCHECKED_T5.sized(
        512, 2048, 6, feed_forward_proj="gated-gelu", dense_act_fn="relu"
    ),
    "switch_transformers": _sparse(
        _UNCHECKED_T5.but(gated=False, activation="dense_act_fn"), _switch_is_sparse, top_k=1
    )
    .given(num_sparse_encoder_layers=3, num_sparse_decoder_layers=3)
    .sized(768, 2048, 12, dense_act_fn="relu", num_decoder_layers=12, num_experts=8),
    "t5_gemma_module": _T5GEMMA.sized(2304, 9216, 26),
    "t5gemma2_text": _T5GEMMA.sized(2304, 9216, 26),
    "t5gemma2_decoder": _T5GEMMA.sized(2304, 9216, 26),
    "t5gemma": composed(
        encoder=own("t5_gemma_module", stack="encoder"),
        decoder=own("t5_gemma_module", stack="decoder", where="is_encoder_decoder"),
    ).given(is_encoder_decoder=True),
    "t5gemma2_encoder": composed(
        text_config=own("t5gemma2_text", stack="encoder"), vision_config=auto("siglip_vision_model")
    ),
    "t5gemma2": composed(
        encoder="t5gemma2_encoder", decoder=own("t5gemma2_decoder", stack="decoder")
    ),
    **alike(bart(1024, 4096, 12), "bart", "led", "marian", "mbart", "mvp", "pegasus"),
    "bigbird_pegasus": bart(1024, 4096, 16).given(activation_function="gelu_new"),
    "blenderbot": bart(2560, 10240, 2).given(decoder_layers=24),
    "blenderbot-small": bart(512, 2048, 8),
    "fsmt": bart(1024, 4096, 12).given(activation_function="relu"),
    "m2m_100": bart(1024, 4096, 12).given(activation_function="relu"),
    "pegasus_x": bart(1024, 4096, 16),
    "plbart": bart(768, 3072, 6),
    "whisper": bart(384, 1536, 4).but("encoder", kind="audio"),
    "speech_to_text": bart(256, 2048, 12)
    .but("encoder", kind="audio")
    .given(activation_function="relu", decoder_layers=6),
    "autoformer": bart(64, 32, 2).but(kind="other"),
    "informer": bart(64, 32, 2).but(kind="other"),
    "time_series_transformer": bart(64, 32, 2).but(kind="other"),
    "nllb-moe": _sparse(bart(1024, 4096, 12), _nllb_is_sparse, top_k=2)
    .given(encoder_sparse_step=4, decoder_sparse_step=4)
    .given(activation_function="relu", num_experts=128),
    "prophetnet": BART.but(d_model="hidden_size")
    .but("encoder", layers="num_encoder_layers")
    .but("decoder", layers="num_decoder_layers")
    .sized(1024, 4096, 12, decoder_ffn_dim=4096, num_decoder_layers=12),
    "speecht5": BART.but(d_model="hidden_size", activation="hidden_act")
    .sized(768, 3072, 12, decoder_ffn_dim=3072, decoder_layers=6)
    .aliased(num_hidden_layers="encoder_layers"),
    "seamless_m4t": _SEAMLESS.plus(
        stack="t2u_decoder",
        d_ff="t2u_decoder_ffn_dim",
        layers="t2u_decoder_layers",
        where=unless_in("ToText"),
    )
    .given(t2u_decoder_ffn_dim=8192, t2u_decoder_layers=6)
    .aliased(num_hidden_layers="decoder_layers"),
    "seamless_m4t_v2": _SEAMLESS.aliased(num_hidden_layers="decoder_layers"),
    "pix2struct_text_model": GATED.but(d_ff="d_ff", layers="num_layers", activation="dense_act_fn")
    .sized(768, 2048, 12, dense_act_fn="gelu_new")
    .aliased(
        num_hidden_layers="num_layers", encoder_layers="num_layers", decoder_layers="num_layers"
    ),
    "pix2struct_vision_model": GATED_VIT.but(d_ff="d_ff", activation="dense_act_fn").sized(
        768, 2048, 12, dense_act_fn="gelu_new"
    ),
    "pix2struct": composed(
        vision_config=own("pix2struct_vision_model", stack="encoder"),
        text_config=own("pix2struct_text_model", stack="decoder"),
    ),
    "encoder-decoder": encoder_decoder("bert", "bert"),
    "speech-encoder-decoder": encoder_decoder("wav2vec2", "bert"),
    "vision-encoder-decoder": encoder_decoder("vit", "bert"),
    "nougat": encoder_decoder("donut-swin", "mbart"),
    "rag": composed(generator=auto("bart"), question_encoder=auto("dpr", stack="question_encoder")),
}

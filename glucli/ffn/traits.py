"""What is known of a family that neither its config nor its tensors' shapes show."""

from collections.abc import Mapping
from functools import cache
from typing import Literal

from msgspec import Struct

FusedOrder = Literal["gate-first", "up-first", "interleaved"]


class Traits(Struct, frozen=True):
    fused_orders: Mapping[str, FusedOrder] = {}
    """By the end of a module's name, where gate and up are not fused as those names suggest."""
    input_first: bool = False
    """It stores [in, out], which square matrices can't show."""
    gate_proj_is_up: bool = False
    """Its plain FFN goes from gate_proj to down_proj."""
    wide_router: bool = False
    """The router also scores targets that are no routed experts."""
    groups_scored_by_best: bool = False
    """Its router scores a group of experts by the best one, and not by the best two."""
    weighs_inputs: bool = False
    """The router's weight multiplies an expert's input, and not its output."""
    learnt_selection_bias: bool = False
    """The bias that balances the experts' load is a parameter, and not a buffer."""
    buffers: tuple[str, ...] = ()
    """The ends of names that are buffers here, and parameters in other families."""
    shares_embeddings: bool = False
    """Encoder and decoder use one table, whatever the config says of tying."""
    complication: str | None = None
    """Why gate, up, down and an activation are not its whole FFN."""
    overflows_float16: Literal["always", "sometimes"] | None = None
    title: str = ""
    always_built_in: bool = False
    """It never needed code of its own, so a repository that has some has changed the model."""


_BUILT_IN = """bart bert clip distilbert esm gemma gemma2 gpt_bigcode gpt_neox gptj llama mistral
mixtral opt qwen2 qwen3 roberta vit wav2vec2 whisper xlm-roberta"""
_INKLING = Traits({"w13": "interleaved"}, wide_router=True, buffers=("mlp.gate.bias",))
_SAM2 = Traits(buffers=("_embedding.positional_embedding",))
_T5 = Traits(shares_embeddings=True)

TRAITS = {
    **dict.fromkeys(_BUILT_IN.split(), Traits(always_built_in=True)),
    **dict.fromkeys(("afmoe", "ernie4_5", "laguna"), Traits(learnt_selection_bias=True)),
    **dict.fromkeys(("aria", "kyutai_speech_to_text", "moshi"), Traits({"fc1": "gate-first"})),
    **dict.fromkeys(
        ("clvp", "decision_transformer", "ergo", "imagegpt", "openai-gpt"), Traits(input_first=True)
    ),
    **dict.fromkeys(
        ("deepseek_ocr2", "deepseek_v2", "unlimited_ocr"), Traits(groups_scored_by_best=True)
    ),
    **dict.fromkeys(("edgetam", "sam2", "sam3"), _SAM2),
    **dict.fromkeys(("inkling2", "inkling_mm_model", "inkling_text"), _INKLING),
    **dict.fromkeys(("longcat_flash", "zaya"), Traits(wide_router=True)),
    **dict.fromkeys(("longt5", "pop2piano", "udop", "umt5"), _T5),
    "falcon_h1": Traits(complication="the gate and the output are multiplied by constants"),
    "gemma3": Traits(title="Gemma 3", overflows_float16="always"),
    "gemma4": Traits(title="Gemma 4", overflows_float16="sometimes"),  # Reports conflict.
    "gpt2": Traits(input_first=True, always_built_in=True),
    "gpt_oss": Traits({"gate_up_proj": "interleaved"}),
    "hy_v3": Traits(buffers=("mlp.expert_bias",)),
    "llama4": Traits({"fc1": "gate-first"}, weighs_inputs=True),
    "moonshine": Traits({"fc1": "up-first"}),
    # transformers keeps the down matrix of these two in float32.
    "mt5": Traits(title="mT5", overflows_float16="sometimes", shares_embeddings=True),
    "t5": Traits(
        title="T5", overflows_float16="sometimes", shares_embeddings=True, always_built_in=True
    ),
    "phi3small": Traits({"up_proj": "interleaved"}),
    "phi4_multimodal": Traits(
        {f"feed_forward_{end}.gate_up_proj": "up-first" for end in ("in", "out")}
    ),
    "t5_gemma_module": Traits(),  # No T5, but for its name.
    "timesfm": Traits(gate_proj_is_up=True),
    "videoprism": Traits(buffers=("embeddings.position_embedding",)),
}


class NormPlace(Struct, frozen=True):
    """The norm whose output is the FFN's input, by its name within a layer."""

    name: str
    plus_one: bool = False
    """It multiplies by 1 + weight."""


_NORM_PLACES = {
    NormPlace("post_attention_layernorm"): """arcee deepseek_v2 deepseek_v3 ernie4_5 ernie4_5_moe
        glm glm4 glm4_moe gpt_neox gpt_oss granite granitemoe llama llama4_text ministral mistral
        mixtral olmoe phi3 phimoe qwen2 qwen2_moe qwen3 qwen3_moe smollm3 starcoder2""",
    NormPlace("post_attention_layernorm", plus_one=True): """gemma nemotron qwen3_5 qwen3_5_moe
        qwen3_5_moe_text qwen3_5_text qwen3_next""",
    NormPlace("pre_feedforward_layernorm", plus_one=True): "gemma2 gemma3 gemma3_text",
    NormPlace("ffn_norm"): "lfm2 lfm2_moe lfm2moe",
    NormPlace("ln_2"): "gpt2 gpt_bigcode",
    NormPlace("mlp_norm"): "modernbert",
    # In a parallel block, attention and the FFN share one norm.
    NormPlace("input_layernorm"): "cohere cohere2 phi",
    NormPlace("ln_1"): "gptj",
}
FFN_NORMS = {family: place for place, names in _NORM_PLACES.items() for family in names.split()}
"""Names alone can't tell: OLMo 2's post_attention_layernorm and GPT-1's ln_2 don't feed the FFN.
Offshoots change their norms, so none inherits this trait."""


_OUTPUT_FIRST = """deepseek_v2 deepseek_v3 glm4_moe gpt_bigcode gpt_neo granitemoe mixtral olmoe
    phimoe qwen2_moe qwen3_moe qwen3_next starcoder2"""
LOADS_INPUT_FIRST = {
    **dict.fromkeys(_OUTPUT_FIRST.split(), False),
    **dict.fromkeys(("gpt2", "gpt_oss", "llama4_text"), True),
}
"""Which way round transformers needs the matrices that files hold either way: stacked experts,
and those with GPT-2's names. Some other families take both."""


@cache
def traits_of(family: str | None) -> Traits:
    """A part or an offshoot, such as gemma3_text, has the traits of the family before its `_`."""
    if not family:
        return Traits()
    return TRAITS[family] if family in TRAITS else traits_of(family.rpartition("_")[0])

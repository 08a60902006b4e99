"""All the parameters of the mainstream decoders, FFN or not, from a config alone."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from glucli.configs.keys import Keys
from glucli.configs.transformers.config import Config, UnknownError
from glucli.configs.transformers.family import Family, SizeRule, Switch, is_on, size_of
from glucli.configs.transformers.formulas import either
from glucli.configs.transformers.heads import falcon_kv_heads, head_keys
from glucli.errors import InputError
from glucli.ffn.activations import ACTIVATIONS
from glucli.ffn.model import Model

Term = Callable[[Config], int]

_LEARNT = [name for name, activation in ACTIVATIONS.items() if activation.learnt]


def _head_dim(c: Config) -> int:
    return c.get("head_dim") or c["hidden_size"] // c["num_attention_heads"]


def _kv_heads(c: Config) -> int:
    return c.get("num_key_value_heads") or c["num_attention_heads"]


def _attention(qkv_bias: Switch, out_bias: Switch, kv_heads: Term = _kv_heads) -> Term:
    def params(c: Config) -> int:
        d, head_dim = c["hidden_size"], _head_dim(c)
        queries = c["num_attention_heads"] * head_dim
        qkv = queries + 2 * kv_heads(c) * head_dim
        return qkv * (d + is_on(qkv_bias, c)) + d * (queries + is_on(out_bias, c))

    return params


def _square_attention(bias: Switch) -> Term:
    return lambda c: 4 * c["hidden_size"] * (c["hidden_size"] + is_on(bias, c))


def _latent_attention(c: Config) -> int:
    """DeepSeek's: queries, and keys with values, each pass through a low rank and a norm."""
    d, heads, bias = c["hidden_size"], c["num_attention_heads"], c.flag("attention_bias")
    plain, rotary, value = c["qk_nope_head_dim"], c["qk_rope_head_dim"], c["v_head_dim"]
    q_rank, kv_rank, queries = c.get("q_lora_rank"), c["kv_lora_rank"], heads * (plain + rotary)
    q = q_rank * (d + bias + 1 + queries) if q_rank else d * queries
    kv = (kv_rank + rotary) * (d + bias) + kv_rank * (1 + heads * (plain + value))
    return q + kv + d * (heads * value + bias)


def _head_norms(c: Config) -> int:
    return 2 * _head_dim(c)


def _optional_head_norms(c: Config) -> int:
    return c.flag("use_qk_norm") * _head_norms(c)


def _whole_qk_norms(c: Config) -> int:
    return (c["num_attention_heads"] + _kv_heads(c)) * _head_dim(c)


def _phi_norms(c: Config) -> int:
    return c.flag("qk_layernorm") * 4 * (c["hidden_size"] // c["num_attention_heads"])


def _cross_attention(c: Config) -> int:
    return c.flag("add_cross_attention") * (_square_attention(True)(c) + 2 * c["hidden_size"])


def _falcon_norms(c: Config) -> int:
    stated = c.get("num_ln_in_parallel_attn")
    two = stated == 2 if stated else c.flag("new_decoder_architecture")
    return 2 if two or not c.flag("parallel_attn") else 1


class Body(Struct, frozen=True):
    """What a decoder holds beside its FFNs."""

    prefix: str
    """The start of its classes' names."""
    attention: Term
    extra: SizeRule = 0
    """Whatever else each layer holds."""
    norms: SizeRule = 2
    """Of the residual stream, in each layer. One more follows the last."""
    norm_vectors: int = 1
    """One for an RMSNorm, and two for a LayerNorm."""
    positions: SizeRule = 0
    head_bias: Switch = False
    router_bias: bool = False
    shared_gate: bool = False
    defaults: Mapping[str, Any] = {}

    def sized(self, vocab: int, **others: Any) -> "Body":
        """Set the class's defaults."""
        return replace(self, defaults={"vocab_size": vocab} | others)


_UNBIASED = _attention(False, False)
_USUAL = _attention("attention_bias", "attention_bias")
_TIED: dict[str, Any] = {"tie_word_embeddings": True}
_LATENT: dict[str, Any] = {"q_lora_rank": 1536, "kv_lora_rank": 512, "v_head_dim": 128}
_LATENT |= {"qk_nope_head_dim": 128, "qk_rope_head_dim": 64}

_DEEPSEEK_V3 = Body("DeepseekV3", _latent_attention).sized(129280, **_LATENT)
_FALCON = Body(
    "Falcon", _attention("bias", "bias", falcon_kv_heads), norms=_falcon_norms, norm_vectors=2
)
_GEMMA3 = Body("Gemma3", _USUAL, _head_norms, norms=4)
_GLM4_MOE = Body("Glm4Moe", _attention("attention_bias", False), _optional_head_norms)
_GPT2 = Body(
    "GPT2",
    _square_attention(True),
    _cross_attention,
    norm_vectors=2,
    positions=either("max_position_embeddings", "n_positions"),
)
_GPT_NEOX = Body("GPTNeoX", _square_attention("attention_bias"), norm_vectors=2)
_GPT_OSS = Body("GptOss", _USUAL, "num_attention_heads", router_bias=True)  # A sink for each head.
_PHI = Body("Phi", _attention(True, True), _phi_norms, norms=1, norm_vectors=2, head_bias=True)
_QWEN2_MOE = Body("Qwen2Moe", _attention("qkv_bias", False), shared_gate=True)
_STARCODER2 = Body("Starcoder2", _attention("use_bias", "use_bias"), norm_vectors=2)

BODIES = {
    "deepseek_v2": Body("DeepseekV2", _latent_attention).sized(102400, **_LATENT),
    "deepseek_v3": _DEEPSEEK_V3,
    "falcon": _FALCON.sized(65024, multi_query=True, parallel_attn=True, **_TIED),
    "gemma": Body("Gemma", _USUAL).sized(256000, head_dim=256, **_TIED),
    "gemma2": Body("Gemma2", _USUAL, norms=4).sized(256000, head_dim=256, **_TIED),
    "gemma3_text": _GEMMA3.sized(262208, head_dim=256, **_TIED),
    "glm4_moe": _GLM4_MOE.sized(151552),
    "gpt2": _GPT2.sized(50257, n_positions=1024, **_TIED),
    "gpt_neox": _GPT_NEOX.sized(50432, attention_bias=True),
    "gpt_oss": _GPT_OSS.sized(201088, head_dim=64, attention_bias=True),
    "granite": Body("Granite", _USUAL).sized(32000),
    "kimi_k2": _DEEPSEEK_V3,
    "llama": Body("Llama", _USUAL).sized(32000),
    "ministral": Body("Ministral", _UNBIASED).sized(32000),
    "mistral": Body("Mistral", _UNBIASED).sized(32000),
    "mixtral": Body("Mixtral", _UNBIASED).sized(32000),
    "olmo": Body("Olmo", _USUAL, norm_vectors=0).sized(50304),
    "olmo2": Body("Olmo2", _USUAL, _whole_qk_norms).sized(50304),
    "olmo3": Body("Olmo3", _USUAL, _whole_qk_norms).sized(50304),
    "phi": _PHI.sized(51200),
    "phi3": Body("Phi3", _UNBIASED).sized(32064),
    "phimoe": Body("Phimoe", _USUAL, norm_vectors=2, head_bias="lm_head_bias").sized(32064),
    "qwen2": Body("Qwen2", _attention(True, False)).sized(151936),
    "qwen2_moe": _QWEN2_MOE.sized(151936, qkv_bias=True),
    "qwen3": Body("Qwen3", _USUAL, _head_norms).sized(151936, head_dim=128),
    "qwen3_moe": Body("Qwen3Moe", _USUAL, _head_norms).sized(151936),
    "smollm3": Body("SmolLM3", _USUAL).sized(128256, **_TIED),
    "starcoder2": _STARCODER2.sized(49152, **_TIED),
}


def total_params(model_type: str, family: Family, keys: Keys, model: Model) -> int | None:
    """Count the class that the config names, or return None where that would not be exact."""
    body = BODIES.get(model_type)
    if body is None or (ffn_params := model.params) is None:
        return None
    if any(block.unit.activation in (None, *_LEARNT) for _, block in model.blocks()):
        return None
    # These keys are no business of an FFN linter, so their faults only make the total unknown.
    quiet = Keys(keys.document, keys.path)
    c = Config(
        quiet, {**family.defaults, **body.defaults, **head_keys(model_type)[0]}, family.aliases
    )
    main = family.ffns[0]
    try:
        d, depth = size_of(main.d_model, c), size_of(main.layers, c)
        c = c.assuming("hidden_size", d)  # Whatever this family calls it.
        norm = body.norm_vectors * d
        layer = body.attention(c) + size_of(body.extra, c) + size_of(body.norms, c) * norm
        embeddings = (c["vocab_size"] + size_of(body.positions, c)) * d
        rest = embeddings + depth * layer + norm + _routers(body, model, d) + _head(body, c)
    except (UnknownError, InputError):
        return None
    return None if c.trace.per_layer else ffn_params + rest


def _routers(body: Body, model: Model, d: int) -> int:
    routed = [block for _, block in model.blocks() if block.role == "routed"]
    scores = sum(block.count or 0 for block in routed) * (d + body.router_bias)
    return scores + body.shared_gate * d * sum(block.depth or 0 for block in routed)


def _head(body: Body, c: Config) -> int:
    """With no class named, count the language model, as AutoModelForCausalLM builds it."""
    prefix = body.prefix.lower()
    name = c.architecture.lower() or f"{prefix}forcausallm"
    task = name.removeprefix(prefix).removeprefix("text") if name.startswith(prefix) else None
    if task == "model":
        return 0
    if task not in ("forcausallm", "lmheadmodel"):
        raise UnknownError("architectures")
    weights = 0 if c.flag("tie_word_embeddings") else c["hidden_size"]
    return c["vocab_size"] * (weights + is_on(body.head_bias, c))

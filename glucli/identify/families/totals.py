"""All the parameters of the mainstream decoders, FFN or not, from a config alone."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from glucli.errors import InputError
from glucli.ffn.model import Model
from glucli.identify.families.config import Config, UnknownError
from glucli.identify.families.family import Family, Size, Switch, is_on, size_of
from glucli.identify.keys import Keys

Term = Callable[[Config], int]


def _head_dim(c: Config) -> int:
    return c.get("head_dim") or c["hidden_size"] // c["num_attention_heads"]


def _kv_heads(c: Config) -> int:
    return c.get("num_key_value_heads") or c["num_attention_heads"]


def _attention(qkv_bias: Switch, out_bias: Switch, kv_heads: Term = _kv_heads) -> Term:
    def params(c: Config) -> int:
        d, queries = c["hidden_size"], c["num_attention_heads"] * _head_dim(c)
        qkv = queries + 2 * kv_heads(c) * _head_dim(c)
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


def _whole_qk_norms(c: Config) -> int:
    return (c["num_attention_heads"] + _kv_heads(c)) * _head_dim(c)


def _phi_norms(c: Config) -> int:
    return c.flag("qk_layernorm") * 4 * (c["hidden_size"] // c["num_attention_heads"])


def _cross_attention(c: Config) -> int:
    return c.flag("add_cross_attention") * (_square_attention(True)(c) + 2 * c["hidden_size"])


def _falcon_kv_heads(c: Config) -> int:
    if c.flag("new_decoder_architecture"):
        return c.get("num_kv_heads") or c["num_attention_heads"]
    return 1 if c.flag("multi_query") else c["num_attention_heads"]


def _falcon_norms(c: Config) -> int:
    stated = c.get("num_ln_in_parallel_attn")
    two = stated == 2 if stated else c.flag("new_decoder_architecture")
    return 2 if two or not c.flag("parallel_attn") else 1


class Body(Struct, frozen=True):
    """What a decoder holds beside its FFNs."""

    prefix: str
    """The start of its classes' names."""
    in_each_layer: tuple[Term, ...]
    defaults: Mapping[str, Any]
    aliases: Mapping[str, str] = {}
    norms: Size = 2
    """Of the residual stream, in each layer. One more follows the last."""
    norm_vectors: int = 1
    """One for an RMSNorm, and two for a LayerNorm."""
    positions: Size = 0
    head_bias: Switch = False
    router_bias: bool = False
    shared_gate: bool = False


def _body(
    prefix: str, vocab: int, heads: int, kv_heads: int | None, *terms: Term, **more: Any
) -> Body:
    """`more` holds the other fields of Body, and the class's other defaults."""
    fields = {name: more.pop(name) for name in Body.__struct_fields__ if name in more}
    sizes = {"vocab_size": vocab, "num_attention_heads": heads, "num_key_value_heads": kv_heads}
    return Body(prefix, terms, sizes | more, **fields)


_UNBIASED = _attention(False, False)
_USUAL = _attention("attention_bias", "attention_bias")
_GEMMA: dict[str, Any] = {"head_dim": 256, "tie_word_embeddings": True}
_LATENT: dict[str, Any] = {"q_lora_rank": 1536, "kv_lora_rank": 512, "v_head_dim": 128}
_LATENT |= {"qk_nope_head_dim": 128, "qk_rope_head_dim": 64}
_DEEPSEEK_V3 = _body("DeepseekV3", 129280, 128, None, _latent_attention, **_LATENT)

BODIES = {
    "llama": _body("Llama", 32000, 32, None, _USUAL),
    "granite": _body("Granite", 32000, 32, None, _USUAL),
    "smollm3": _body("SmolLM3", 128256, 16, 4, _USUAL, tie_word_embeddings=True),
    "mistral": _body("Mistral", 32000, 32, 8, _UNBIASED),
    "ministral": _body("Ministral", 32000, 32, 8, _UNBIASED),
    "mixtral": _body("Mixtral", 32000, 32, 8, _UNBIASED),
    "qwen2": _body("Qwen2", 151936, 32, 32, _attention(True, False)),
    "qwen2_moe": _body(
        "Qwen2Moe", 151936, 16, 16, _attention("qkv_bias", False), qkv_bias=True, shared_gate=True
    ),
    "qwen3": _body("Qwen3", 151936, 32, 32, _USUAL, _head_norms, head_dim=128),
    "qwen3_moe": _body("Qwen3Moe", 151936, 32, 4, _USUAL, _head_norms),
    "gemma": _body("Gemma", 256000, 16, 16, _USUAL, **_GEMMA),
    "gemma2": _body("Gemma2", 256000, 8, 4, _USUAL, norms=4, **_GEMMA),
    "gemma3_text": _body("Gemma3", 262208, 8, 4, _USUAL, _head_norms, norms=4, **_GEMMA),
    "phi": _body(
        "Phi",
        51200,
        32,
        None,
        _attention(True, True),
        _phi_norms,
        norms=1,
        norm_vectors=2,
        head_bias=True,
    ),
    "phi3": _body("Phi3", 32064, 32, None, _UNBIASED),
    "phimoe": _body("Phimoe", 32064, 32, 8, _USUAL, norm_vectors=2, head_bias="lm_head_bias"),
    "deepseek_v2": _body("DeepseekV2", 102400, 32, None, _latent_attention, **_LATENT),
    "deepseek_v3": _DEEPSEEK_V3,
    "kimi_k2": _DEEPSEEK_V3,
    "glm4_moe": _body(
        "Glm4Moe",
        151552,
        96,
        8,
        _attention("attention_bias", False),
        lambda c: c.flag("use_qk_norm") * _head_norms(c),
    ),
    "olmo": _body("Olmo", 50304, 32, None, _USUAL, norm_vectors=0),
    "olmo2": _body("Olmo2", 50304, 32, None, _USUAL, _whole_qk_norms),
    "olmo3": _body("Olmo3", 50304, 32, None, _USUAL, _whole_qk_norms),
    "gpt2": _body(
        "GPT2",
        50257,
        12,
        None,
        _square_attention(True),
        _cross_attention,
        norm_vectors=2,
        positions="n_positions",
        aliases={"max_position_embeddings": "n_positions"},
        n_positions=1024,
        tie_word_embeddings=True,
    ),
    "gpt_neox": _body(
        "GPTNeoX",
        50432,
        64,
        None,
        _square_attention("attention_bias"),
        norm_vectors=2,
        attention_bias=True,
    ),
    "gpt_oss": _body(
        "GptOss",
        201088,
        64,
        8,
        _USUAL,
        lambda c: c["num_attention_heads"],
        router_bias=True,
        head_dim=64,
        attention_bias=True,
    ),
    "falcon": _body(
        "Falcon",
        65024,
        71,
        None,
        _attention("bias", "bias", _falcon_kv_heads),
        norms=_falcon_norms,
        norm_vectors=2,
        multi_query=True,
        parallel_attn=True,
        tie_word_embeddings=True,
    ),
    "starcoder2": _body(
        "Starcoder2",
        49152,
        24,
        2,
        _attention("use_bias", "use_bias"),
        norm_vectors=2,
        tie_word_embeddings=True,
    ),
}


def total_params(model_type: str, family: Family, keys: Keys, model: Model) -> int | None:
    """Count the class that the config names, or return None where that would not be exact."""
    body = BODIES.get(model_type)
    if body is None or model.params is None:
        return None
    # These keys are no business of an FFN linter, so their faults only make the total unknown.
    quiet = Keys(keys.document, keys.path)
    c = Config(quiet, {**family.defaults, **body.defaults}, {**family.aliases, **body.aliases})
    main = family.ffns[0]
    try:
        d, depth = size_of(main.d_model, c), size_of(main.layers, c)
        c = c.assuming("hidden_size", d)  # Whatever this family calls it.
        norm = body.norm_vectors * d
        layer = sum(term(c) for term in body.in_each_layer) + size_of(body.norms, c) * norm
        embeddings = (c["vocab_size"] + size_of(body.positions, c)) * d
        rest = embeddings + depth * layer + norm + _routers(body, model, d) + _head(body, c)
    except (UnknownError, InputError):
        return None
    return None if c.trace.per_layer else model.params + rest


def _routers(body: Body, model: Model, d: int) -> int:
    routed = [block for _, block in model.blocks() if block.role == "routed"]
    scores = sum(block.count or 0 for block in routed) * (d + body.router_bias)
    return scores + body.shared_gate * d * sum(block.depth or 0 for block in routed)


def _head(body: Body, c: Config) -> int:
    name, prefix = c.architecture.lower(), body.prefix.lower()
    task = name.removeprefix(prefix).removeprefix("text") if name.startswith(prefix) else None
    if task == "model":
        return 0
    if task not in ("forcausallm", "lmheadmodel"):
        raise UnknownError("architectures")
    weights = 0 if c.flag("tie_word_embeddings") else c["hidden_size"]
    return c["vocab_size"] * (weights + is_on(body.head_bias, c))

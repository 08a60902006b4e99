"""What mixes tokens in one layer: the kinds of attention, and their recurrent stand-ins."""

from glucli.configs.transformers.family import Switch, is_on
from glucli.configs.transformers.totals.body import Term, TowerConfig
from glucli.configs.transformers.totals.terms import linear


def even_split(c: TowerConfig) -> int:
    """The width of a head, in a class that ignores `head_dim`."""
    return c.d // c.heads


def head_dim(c: TowerConfig) -> int:
    return c.get("head_dim") or even_split(c)


def kv_heads(c: TowerConfig) -> int:
    return c.get("num_key_value_heads") or c.heads


def all_heads(c: TowerConfig) -> int:
    return c.heads


def attention(
    qkv_bias: Switch, out_bias: Switch, *, width: Term = head_dim, kv: Term = kv_heads
) -> Term:
    def params(c: TowerConfig) -> int:
        queries, keys = c.heads * width(c), kv(c) * width(c)
        entering = linear(c.d, queries + 2 * keys, is_on(qkv_bias, c))
        return entering + linear(queries, c.d, is_on(out_bias, c))

    return params


def square_attention(bias: Switch = True) -> Term:
    return lambda c: 4 * linear(c.d, c.d, is_on(bias, c))


UNBIASED = attention(False, False)
USUAL = attention("attention_bias", "attention_bias")
QKV_BIASED = attention("attention_bias", False)
SQUARE = square_attention()


def without_key_bias(c: TowerConfig) -> int:
    return SQUARE(c) - c.d


def head_norms(c: TowerConfig) -> int:
    """One norm for all query heads, and one for all key heads."""
    return 2 * head_dim(c)


def whole_qk_norms(width: Term = head_dim) -> Term:
    return lambda c: (c.heads + kv_heads(c)) * width(c)


def output_gate(bias: Switch) -> Term:
    return lambda c: linear(c.d, c.heads * head_dim(c), is_on(bias, c))


def latent_attention(c: TowerConfig) -> int:
    """DeepSeek's: queries, and keys with values, each pass through a low rank and a norm."""
    d, heads, bias = c.d, c.heads, c.flag("attention_bias")
    plain, rotary = c["qk_nope_head_dim"], c.count("qk_rope_head_dim")
    value = c.get("v_head_dim") or even_split(c)
    q_rank, kv_rank, queries = c.get("q_lora_rank"), c["kv_lora_rank"], heads * (plain + rotary)
    q = q_rank * (d + bias + 1 + queries) if q_rank else d * queries
    kv = (kv_rank + rotary) * (d + bias) + kv_rank * (1 + heads * (plain + value))
    return q + kv + d * (heads * value + bias)


def gated_delta_net(c: TowerConfig) -> int:
    heads, width = c["linear_num_value_heads"], c["linear_value_head_dim"]
    values = heads * width
    qkv = 2 * c["linear_num_key_heads"] * c["linear_key_head_dim"] + values
    projections = c.d * (qkv + 2 * values + 2 * heads)
    return projections + qkv * c["linear_conv_kernel_dim"] + 2 * heads + width


def mamba2(
    inner: Term, *, heads: str, groups: str, state: str, kernel: str, bias: str, conv_bias: str
) -> Term:
    """Each family has keys of its own for these."""

    def params(c: TowerConfig) -> int:
        width, biased = inner(c), c.flag(bias)
        convolved = width + 2 * c[groups] * c[state]
        projections = linear(c.d, width + convolved + c[heads], biased) + linear(width, c.d, biased)
        return projections + linear(c[kernel], convolved, c.flag(conv_bias)) + 3 * c[heads] + width

    return params

"""Decoders whose layers differ: hybrids, per-layer widths, and weights that run more than once."""

from bisect import bisect_left
from collections.abc import Callable
from functools import lru_cache

from glucli.configs.keys import as_number
from glucli.configs.transformers.config import Config
from glucli.configs.transformers.experts import MIXTRAL, MTP_LAYERS
from glucli.configs.transformers.family import Family, SizeRule, alike, size_of
from glucli.configs.transformers.formulas import either, times
from glucli.configs.transformers.gemma import GEMMA
from glucli.configs.transformers.patterns import COMPOSITE, GATED, LLAMA
from glucli.limits import MAX_LAYERS


def _gemma3n_activation(c: Config) -> str:
    key, name = "activation_sparsity_pattern", c.activation("hidden_activation")
    if c.has(key):
        sparse = (as_number(c.raw(c.at(key))) or 0) > 0
    else:
        sparse = c.layer < 10 < c["num_hidden_layers"]
    return f"sparse_{name}" if sparse else name


def _gemma4_width(c: Config, all_by_default: bool = False) -> int:
    """Double the width in the layers that reuse another's cache: all of an assistant's."""
    width = c["intermediate_size"]
    if not c.flag("use_double_wide_mlp"):
        return width
    depth = c["num_hidden_layers"]
    reusing = c.count("num_kv_shared_layers") or all_by_default * depth
    return 2 * width if c.layer >= depth - reusing else width


def _gemma4_with_experts(family: Family, where: bool | str) -> Family:
    """The experts run beside the dense FFN, not in its place."""
    keys = {"per_layer": "num_experts", "top_k": "top_k_experts", "d_ff": "moe_intermediate_size"}
    return family.plus(role="routed", where=where, **keys)


_GEMMA4_SIZES = GEMMA.sized(2304, 9216, 30)
_GEMMA4 = _GEMMA4_SIZES.but(d_ff=_gemma4_width)
_ASSISTANT = _GEMMA4.but(d_ff=lambda c: _gemma4_width(c, all_by_default=True))


def _dory_count(key: str) -> Callable[[Config], int]:
    """Older files count attention and FFN as a layer each."""

    def layers(c: Config) -> int:
        doubled = c.has("layer_types") and c.positions("layer_types", "mlp")
        return c.count(key) // 2 if doubled else c.count(key)

    return layers


def _dory_uses(c: Config) -> int:
    end = _dory_count("num_hidden_layers")(c) - _dory_count("n_output_layers")(c)
    return c["n_recurrent_loops"] if _dory_count("n_input_layers")(c) <= c.layer < end else 1


def _nemotron_layout(c: Config) -> str:
    if c.has("layers_block_type"):
        return "layers_block_type"
    return "hybrid_override_pattern"


def _nemotron_layers(*marks: str) -> Callable[[Config], bool]:
    return lambda c: c.raw(f"{_nemotron_layout(c)}.{c.layer}") in marks


def _nemotron_mtp_layout(c: Config) -> str:
    written = c.has("mtp_layers_block_type")
    return "mtp_layers_block_type" if written else "mtp_hybrid_override_pattern"


_NEMOTRON_H = (
    LLAMA.but(gated=False, activation="mlp_hidden_act", where=_nemotron_layers("mlp", "-"))
    .but(layers=lambda c: c.length(_nemotron_layout(c)))
    .plus(
        role="routed",
        where=_nemotron_layers("moe", "E"),
        per_layer="n_routed_experts",
        top_k="num_experts_per_tok",
        d_model=either("moe_latent_size", "hidden_size"),
        d_ff="moe_intermediate_size",
        biases=False,
    )
    .shared("moe_shared_expert_intermediate_size", d_model="hidden_size", biases="mlp_bias")
    .predicting(lambda c: c.count(MTP_LAYERS) and c.length(_nemotron_mtp_layout(c)), appended=False)
    .but("mtp", where=lambda c: c.raw(f"{_nemotron_mtp_layout(c)}.{c.layer}") in ("moe", "E"))
    .sized(4096, 21504, None)
    .with_experts(8, 2, 7688, mlp_hidden_act="relu2", moe_shared_expert_intermediate_size=7688)
    .given(hybrid_override_pattern="ME*-", mtp_hybrid_override_pattern="*E")
    .aliased(layer_types="layers_block_type", num_local_experts="n_routed_experts")
)


def _jamba_is_sparse(c: Config) -> bool:
    due = c.layer % c["expert_layer_period"] == c.count("expert_layer_offset")
    return due and c["num_experts"] > 1


def _zamba_hybrids(c: Config) -> list[int]:
    """Return the layers that run the shared block."""
    if c.has("layers_block_type"):
        return c.positions("layers_block_type", "hybrid")
    depth = min(c["num_hidden_layers"], MAX_LAYERS)
    return _periodic_hybrids(depth, c["attn_layer_period"], c.count("attn_layer_offset"))


@lru_cache(maxsize=1)
def _periodic_hybrids(depth: int, period: int, offset: int) -> list[int]:
    return [2, *range(3 + offset, depth, period)] if offset < period else [2]


def _zamba(blocks: SizeRule) -> Family:
    """The first hybrid layers store `blocks` sets of weights, which the later ones run in turn."""

    def stored(c: Config) -> int:
        # That sharing is done as tied weights, so this one switch undoes it.
        return size_of(blocks, c) if c.flag("tie_word_embeddings") else MAX_LAYERS

    def holds_weights(c: Config) -> bool:
        hybrids = _zamba_hybrids(c)
        turn = bisect_left(hybrids, c.layer)
        return turn < min(stored(c), len(hybrids)) and hybrids[turn] == c.layer

    def uses(c: Config) -> int:
        hybrids = _zamba_hybrids(c)
        return len(range(bisect_left(hybrids, c.layer), len(hybrids), stored(c)))

    family = GATED.but(where=holds_weights, uses=uses)
    family = family.given(hidden_act="gelu", tie_word_embeddings=True)
    return family.aliased(layer_types="layers_block_type")


_ZAMBA2_HYBRIDS = (6, 12, 18, 24, 30, 36, 42, 47, 51)
_HRM = LLAMA.sized(1536, 4096, 16).but(layers=either("num_layers_per_stack", "num_hidden_layers"))

FAMILIES = {
    "bamba": LLAMA.sized(4096, 14336, 32),
    "diffusion_gemma_text": _gemma4_with_experts(_GEMMA4_SIZES, True),
    "dory": LLAMA.sized(2560, 7168, 36)
    .but(layers=_dory_count("num_hidden_layers"), uses=_dory_uses)
    .given(n_input_layers=8, n_output_layers=8, n_recurrent_loops=2),
    "falcon_h1": LLAMA.sized(4096, 14336, 32),
    **alike(COMPOSITE, "falcon_mamba", "mamba", "mamba2"),
    "gemma3n_text": GEMMA.sized(2048, 16384, 35).but(
        d_ff=lambda c: c[c.at("intermediate_size")], activation=_gemma3n_activation
    ),
    "gemma4_assistant": COMPOSITE.nesting(
        "text_config", _gemma4_with_experts(_ASSISTANT, "enable_moe_block")
    ),
    "gemma4_text": _gemma4_with_experts(_GEMMA4, "enable_moe_block"),
    "gemma4_unified_assistant": COMPOSITE.nesting("text_config", _ASSISTANT),
    "gemma4_unified_text": _GEMMA4,
    "granitemoehybrid": MIXTRAL.sized(4096, 11008, 32)
    .with_experts(8, 2)
    .shared("shared_intermediate_size")
    .but(where=lambda c: c.count("num_local_experts") > 0)
    .but("dense", d_ff="shared_intermediate_size", where=lambda c: not c.count("num_local_experts"))
    .given(shared_intermediate_size=1024),
    "hrm_text": _HRM.but(stack="high", uses="H_cycles")
    .plus(stack="low", uses=lambda c: c["H_cycles"] * c["L_cycles"])
    .given(H_cycles=2, L_cycles=3),
    "jamba": GATED.routed("num_experts", "num_experts_per_tok", _jamba_is_sparse)
    .sized(4096, 14336, 32)
    .with_experts(16, 2, expert_layer_period=2, expert_layer_offset=1)
    .aliased(num_local_experts="num_experts"),
    "nemotron_h": _NEMOTRON_H,
    "olmo_hybrid": GATED.sized(3840, 11008, 32),
    "zamba": _zamba(1).sized(3712, 14848, 76, attn_layer_period=6, attn_layer_offset=4),
    "zamba2": _zamba("num_mem_blocks")
    .but(d_ff=either("intermediate_size", times(4)), biases="add_bias_linear")
    .sized(2560, None, 54)
    .given(layers_block_type=["hybrid" if i in _ZAMBA2_HYBRIDS else "mamba" for i in range(54)])
    .given(num_mem_blocks=1),
}

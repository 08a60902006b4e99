"""MaxText's YAML."""

from msgspec import structs

from glucli.configs.frameworks.common import times
from glucli.configs.frameworks.maxtext_files import AS_WRITTEN, Inherited, inherit
from glucli.configs.frameworks.read import OpenRelative
from glucli.configs.keys import shown
from glucli.configs.layering import (
    Setting,
    StatedExperts,
    StatedFfn,
    blocks_of,
    count_setting,
    dtype_setting,
    reading_of,
)
from glucli.configs.options import Found, Options, derived, fixed
from glucli.ffn.frameworks.rules import MAXTEXT_ACTIVATIONS, maxtext_scales
from glucli.ffn.model import Block, Stack, known_product
from glucli.ffn.variants import Kind
from glucli.formats.text.document import Document
from glucli.limits import MAX_EXPERTS, MAX_LAYERS, MAX_WIDTH
from glucli.reading.reading import Reading

_SIZES = {"base_emb_dim": 2048, "base_mlp_dim": 7168, "base_num_decoder_layers": 16}
_DEFAULTS = {
    "decoder_block": "llama2",
    "mlp_activations": ["silu", "linear"],
    "global_parameter_scale": 1,
    "num_experts": 1,
    "num_experts_per_tok": 1,
    "first_num_dense_layers": 0,
    "interleave_moe_layer_step": 1,
    "shared_experts": 0,
}
_DENSE_BLOCKS = {"default", "llama2", "gpt3", "olmo3", "qwen2", "qwen3"}
_DENSE_BLOCKS |= {"gemma", "gemma2", "gemma3", "gemma4_small"}
_SHARING_BLOCKS = {"deepseek", "deepseek4", "llama4", "gemma4", "qwen3_next", "qwen3_5"}
_MOE_BLOCKS = {"mistral", "mixtral", "gpt_oss", "qwen3_moe", "qwen3_custom_moe", "envy"}


def read(document: Document, open_relative: OpenRelative | None) -> Reading | None:
    files = inherit(document, open_relative)
    # What base.yml holds is known, but not what any other missing file does.
    known = files.missing in (None, "base.yml")
    keys = Options(files.document, (), _DEFAULTS | _SIZES if known else _DEFAULTS)
    sized = keys.written(*_SIZES)
    if not sized and document.data.get("base_config") != "base.yml":
        return None  # Other projects have a base_config too.
    if files.missing:
        keys.doubt(
            f"it takes values from {files.missing}, which is not there",
            "keep the file in MaxText's configs folder",
        )
        if not sized or files.missing.startswith("models/"):
            return reading_of(keys, "maxtext")
    _remark_overridden(keys, document, files)
    block = keys.text("decoder_block") or ""
    if block not in _DENSE_BLOCKS | _SHARING_BLOCKS | _MOE_BLOCKS:
        keys.doubt(f"glu does not know the decoder_block {shown(block)}", "audit a checkpoint")
    if keys.peek("use_multimodal") is True:
        keys.doubt("the towers that use_multimodal adds are not counted", "audit a checkpoint")
    return reading_of(
        keys,
        "maxtext",
        Stack("text", "text", _blocks(keys, block)),
        family=block.removesuffix("_small") if block.startswith("gemma") else None,
        tp=_ranks(keys, "tensor"),
        ep=_ranks(keys, "expert"),
        expert_groups=count_setting(keys, "n_routing_groups"),
        groups_chosen=count_setting(keys, "topk_routing_group"),
        dtype=dtype_setting(keys, "dtype"),
    )


def _remark_overridden(keys: Options, own: Document, files: Inherited) -> None:
    preset = files.model_file.data if files.model_file else {}
    names = (*_SIZES, "base_moe_mlp_dim", "mlp_activations", "num_experts", "num_experts_per_tok")
    lost = [name for name in names if name in own.data and name in preset]
    if lost := [name for name in lost if own.data[name] != preset[name]]:
        resets = ", ".join(f"{name} to {shown(preset[name])}" for name in lost)
        advice = "MaxText applies the model's file last: remove model_name, or edit that file"
        keys.remark("ignored-key", (AS_WRITTEN, lost[0]), f"model_name resets {resets}", advice)


def _ranks(keys: Options, kind: str) -> Setting | None:
    """Multiply the ranks within a slice by those across slices."""
    names = (f"{network}_{kind}_parallelism" for network in ("ici", "dcn"))
    within, across = (count_setting(keys, name) for name in names)
    if within and across:
        return within[0] if within[1] != 1 else across[0], int(within[1]) * int(across[1])
    return within or across


def _scaled(keys: Options, name: str, factor: int | None, most: int = MAX_WIDTH) -> Found[int]:
    base = keys.sized(name, most=most)
    if factor == 1:
        return base
    value = known_product(base.value, factor)
    return derived(
        value and keys.whole(value, (name,), most=most),
        f"{base.evidence.text} × {factor}",
        base.evidence,
        lambda size: {name: size // factor} if factor and size % factor == 0 else {},
    )


def _scales(keys: Options) -> tuple[int | None, int | None, int | None]:
    scale = keys.size("global_parameter_scale")
    if scale and scale & (scale - 1) == 0:
        return maxtext_scales(scale)
    if scale:
        keys.refuse(scale, ("global_parameter_scale",), "a power of two")
    return None, None, None


def _blocks(keys: Options, block: str) -> tuple[Block, ...]:
    d_scale, width_scale, depth_scale = _scales(keys)
    if block == "gemma2":  # Each of its layers is a local and a global one.
        depth_scale = known_product(2, depth_scale)
    depth = _scaled(keys, "base_num_decoder_layers", depth_scale, MAX_LAYERS)
    ffn = StatedFfn(
        _scaled(keys, "base_emb_dim", d_scale),
        _scaled(keys, "base_mlp_dim", width_scale),
        _kind(keys),
        fixed(block == "gpt3", "of MaxText's dense blocks, only gpt3 has biases"),
    )
    if keys.peek("use_double_wide_mlp") is True and depth.value:
        first = depth.value - (keys.size("num_kv_shared_layers", least=0) or 0)
        doubled = _scaled(keys, "base_mlp_dim", known_product(2, width_scale))
        wide = blocks_of(structs.replace(ffn, d_ff=doubled), depth, None, lambda i: i >= first)
        return (*blocks_of(ffn, depth, None, lambda i: i < first), *wide)
    is_moe = block not in _DENSE_BLOCKS and keys.size("num_experts", most=MAX_EXPERTS) != 1
    return blocks_of(ffn, depth, _experts(keys, block, ffn, width_scale) if is_moe else None)


def _kind(keys: Options) -> Found[Kind]:
    """There is an input matrix for each activation, and the results are multiplied."""
    names, source = keys.raw("mlp_activations"), keys.evidence("mlp_activations")
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        if names is not None:
            keys.refuse(names, ("mlp_activations",), 'a list such as ["silu", "linear"]')
        return Found(None, source)
    evidence = structs.replace(source, text=f"mlp_activations = {', '.join(names)[:40]}")
    if len(names) not in (1, 2):
        keys.doubt(f"{len(names)} input matrices are neither plain nor gated", "audit a checkpoint")
        return Found(None, evidence)
    acting = [name for name in names if name != "linear"] or ["linear"]
    if glu := [name for name in acting if name in ("swiglu", "geglu", "reglu")]:
        message = f"Flax has no activation {glu[0]}: a second entry is what makes the gate"
        keys.remark("activation-unknown", ("mlp_activations",), message, 'write ["silu", "linear"]')
        return Found(None, evidence)
    activation = "_times_".join(MAXTEXT_ACTIVATIONS.get(name, name) for name in acting)
    return Found((len(names) == 2, activation), evidence)


def _experts(keys: Options, block: str, dense: StatedFfn, scale: int | None) -> StatedExperts:
    # Older Mixtral files have only the one width, and newer ones leave the other at -1.
    uses_dense_width = block in ("mistral", "mixtral", "gpt_oss")
    own_width = not uses_dense_width and keys.peek("base_moe_mlp_dim") not in (None, -1)
    width = _scaled(keys, "base_moe_mlp_dim", scale) if own_width else dense.d_ff
    activation = dense.kind.value[1] if dense.kind.value else None
    if block == "gpt_oss":  # It says sigmoid, but the gate is x·σ(1.702x), clamped.
        activation = "clamped_swiglu"
    elif block.startswith("deepseek") and keys.peek("mlp_activations_limit") not in (None, -1):
        activation = f"clamped_{activation}"
    d_model = dense.d_model
    if keys.peek("moe_expert_input_dim") not in (None, -1):
        d_model = keys.sized("moe_expert_input_dim")
    kind: Found[Kind] = Found((True, activation), dense.kind.evidence)
    count, shared = keys.sized("shared_experts", least=0), None
    if block.startswith("qwen3") and block in _SHARING_BLOCKS:
        count = fixed(1, "this block has one shared expert")
    if count.value and block not in _MOE_BLOCKS:
        each = dense.d_ff if block == "gemma4" else width
        shared = structs.replace(dense, d_ff=each if count.value == 1 else times(count, each))
    first = keys.size("first_num_dense_layers", least=0)
    step = keys.size("interleave_moe_layer_step")
    return StatedExperts(
        StatedFfn(d_model, width, kind, keys.flagged("mlp_bias")),
        keys.sized("num_experts", most=MAX_EXPERTS),
        keys.sized("num_experts_per_tok"),
        (lambda i: i >= first and (i + 1) % step == 0) if step and first is not None else None,
        shared,
    )

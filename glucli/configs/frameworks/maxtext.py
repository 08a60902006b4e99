"""MaxText's YAML."""

from collections.abc import Sequence
from pathlib import PurePath

from msgspec import Struct, structs

from glucli.configs.asides import (
    MIXTRAL_ROUTING,
    Keyed,
    StatedRouting,
    count_setting,
    dtype_setting,
    heads_at,
    quiet,
    routing_of,
)
from glucli.configs.frameworks.common import spaced, times
from glucli.configs.frameworks.writing import Design, Framework, Pasted, as_yaml, structured
from glucli.configs.inheritance import OpenRelative, find_near
from glucli.configs.keys import shown
from glucli.configs.layering import StatedExperts, StatedFfn, blocks_of, reading_of
from glucli.configs.options import Found, Options, derived, fixed
from glucli.errors import InputError, UsageError
from glucli.ffn.model import Block, KeyPath, Routing, Stack, known_product
from glucli.ffn.sizing import Rounding
from glucli.ffn.variants import Kind
from glucli.formats.text.document import Document, Span
from glucli.limits import MAX_EXPERTS, MAX_INHERITANCE, MAX_LAYERS, MAX_WIDTH
from glucli.reading.reading import Reading

_SIZES = {"base_emb_dim": 2048, "base_mlp_dim": 7168, "base_num_decoder_layers": 16}
_HEADS = {"base_num_query_heads": 16, "base_num_kv_heads": 16}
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
_ACTIVATIONS = {
    "silu": "silu",
    "swish": "silu",
    "gelu": "gelu_tanh",  # Flax's default form.
    "relu": "relu",
    "sigmoid": "sigmoid",
    "linear": "identity",
}
_REMAT_POLICIES = ("remat", "device", "offload")
_SOMETIMES_UNUSED = spaced("""
    base_moe_mlp_dim mlp_activations_limit moe_expert_input_dim mlp_bias num_experts shared_experts
    num_experts_per_tok first_num_dense_layers interleave_moe_layer_step n_routing_groups
    routed_scaling_factor routed_score_func routed_bias use_random_routing""")
_AS_WRITTEN = "as written"
"""Starts a path to a key in the file itself, even where another file overrides it."""


class _Inherited(Struct, frozen=True):
    document: Document
    """The merged keys, each located in the file that sets it."""
    missing: str | None
    """A file that is named but not found."""
    model_file: Document | None


def read(document: Document, open_relative: OpenRelative) -> Reading | None:
    files = _inherit(document, open_relative)
    # What base.yml holds is known, but not what any other missing file does.
    known = files.missing in (None, "base.yml")
    keys = Options(files.document, (), _DEFAULTS | _SIZES | _HEADS if known else _DEFAULTS)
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
        keys.suspect_fork(f"glu does not know the decoder_block {shown(block)}")
    for name in (name for name in ("use_multimodal", "use_audio") if keys.peek(name) is True):
        keys.doubt(f"the towers that {name} adds are not counted", "audit a checkpoint", ())
    keys.understand(*_SOMETIMES_UNUSED, *(key for key in keys.values if _is_idle(keys, key)))
    if keys.peek("mtp_num_layers"):
        keys.doubt("its prediction layers are not shown", "audit a checkpoint", ())
    queries, kv_heads = (heads_at(keys, name, factor=_scales(quiet(keys))[1]) for name in _HEADS)
    return reading_of(
        keys,
        "maxtext",
        Stack("text", "text", _blocks(keys, block), queries, kv_heads),
        family=block.removesuffix("_small") if block.startswith("gemma") else None,
        tp=_ranks(keys, "tensor"),
        ep=_ranks(keys, "expert"),
        dtype=dtype_setting(keys, "dtype"),
    )


def _is_idle(keys: Options, key: str) -> bool:
    """base.yml sizes the towers that use_multimodal adds, and names each tensor's remat policy."""
    of_a_tower = key.endswith(("_for_vit", "_for_audio", "_encoder_block"))
    return of_a_tower or keys.values[key] in _REMAT_POLICIES


def _remark_overridden(keys: Options, own: Document, files: _Inherited) -> None:
    preset = files.model_file.data if files.model_file else {}
    names = (*_SIZES, "base_moe_mlp_dim", "mlp_activations", "num_experts", "num_experts_per_tok")
    lost = [name for name in names if name in own.data and name in preset]
    if lost := [name for name in lost if own.data[name] != preset[name]]:
        resets = ", ".join(f"{name} to {shown(preset[name])}" for name in lost)
        advice = "MaxText applies the model's file last: remove model_name, or edit that file"
        keys.remark("ignored-key", (_AS_WRITTEN, lost[0]), f"model_name resets {resets}", advice)


def _ranks(keys: Options, kind: str) -> Keyed | None:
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
    """Return the factors on d_model, d_ff and layers. Each doubling goes to the next in turn."""
    scale = keys.size("global_parameter_scale")
    if scale and scale & (scale - 1) == 0:
        rounds, rest = divmod(scale.bit_length() - 1, 3)
        return 1 << (rounds + (rest > 1)), 1 << (rounds + (rest > 0)), 1 << rounds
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
    activation = "_times_".join(_ACTIVATIONS.get(name, name) for name in acting)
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
        _routing(keys, block),
    )


def _routing(keys: Options, block: str) -> StatedRouting:
    groups = {"groups": "n_routing_groups", "groups_chosen": "topk_routing_group"}
    scoring = keys.stated("routed_score_func")
    if block.startswith("deepseek"):
        divided = scoring in ("sigmoid", "sqrtsoftplus") if isinstance(scoring, str) else None
        keyed = {"scoring": "routed_score_func", "scale": "routed_scaling_factor", **groups}
        usual = Routing(None, divided, 1.0, 1, 1, False)
        return routing_of(keys, usual, selection_bias="routed_bias", **keyed)
    is_usual = not scoring and block not in ("llama4", "gemma4")
    return routing_of(keys, MIXTRAL_ROUTING if is_usual else Routing(groups=1), **groups)


def _inherit(document: Document, open_relative: OpenRelative) -> _Inherited:
    """Lay a file over its base_config, and the model_name's file over both."""

    def find(near: Document, name: str) -> Document | None:
        return find_near(open_relative, near, name) if name.endswith((".yml", ".yaml")) else None

    chain, missing = [document], None
    while isinstance(name := chain[-1].data.get("base_config"), str):
        if (parent := find(chain[-1], name)) is None:
            missing = name
            break
        if len(chain) > MAX_INHERITANCE or any(parent.file == link.file for link in chain):
            raise InputError(document.file, "inherits from itself, through base_config")
        chain.append(parent)
    is_model_file = (
        "base_config" not in document.data and PurePath(document.file).parent.name == "models"
    )
    if is_model_file and (base := find(document, "../base.yml")):
        chain.append(base)
    model_name, model_file = _merged(chain).data.get("model_name"), None
    if isinstance(model_name, str) and model_name not in ("", "default") and not is_model_file:
        name = f"models/{model_name.replace('-Instruct', '')}.yml"
        model_file = find(document, name)
        missing = missing if model_file else name
    return _Inherited(_merged(chain, model_file), missing, model_file)


def _merged(chain: Sequence[Document], model_file: Document | None = None) -> Document:
    strongest_first = [*filter(None, [model_file]), *chain]

    def locate(path: KeyPath) -> Span | None:
        if path[:1] == (_AS_WRITTEN,):
            return chain[0].locate(path[1:])
        setter = next((link for link in strongest_first if path and path[0] in link.data), None)
        return setter.locate(path) if setter else None

    data = {key: value for link in reversed(strongest_first) for key, value in link.data.items()}
    return structs.replace(chain[0], data=data, locate=locate)


def _write(ffn: Design) -> Pasted:
    ffn.refuse("plain experts", ffn.experts and not ffn.gated)
    ffn.refuse("biases in a Llama block", ffn.biased)
    activation = ffn.name_in(structured(_ACTIVATIONS, ffn.gated))
    keys: Pasted = {
        "base_num_decoder_layers": ffn.layers,
        "base_emb_dim": ffn.d_model,
        "base_mlp_dim": ffn.extras.dense_d_ff or ffn.d_ff,
        "mlp_activations": [activation, "linear"] if ffn.gated else [activation],
    }
    return keys | _expert_keys(ffn) if ffn.experts else keys


def _expert_keys(ffn: Design) -> Pasted:
    shared, dense = ffn.extras.shared_experts, ffn.extras.dense_layers
    keys: Pasted = {
        "base_moe_mlp_dim": ffn.d_ff,
        "num_experts": ffn.experts,
        "num_experts_per_tok": ffn.top_k,
    }
    if not (shared or dense):
        ffn.refuse_top_1()
        return {"decoder_block": "mixtral", **keys}
    if not (shared and dense):
        raise UsageError("glu writes MaxText's shared experts and dense layers only together")
    return {"decoder_block": "deepseek", "attention_type": "mla", **keys} | {
        "shared_experts": shared,
        "first_num_dense_layers": dense,
        "routed_score_func": "softmax",
    }


def _host(ffn: Design) -> str | None:
    return "the deepseek block brings latent attention with it" if ffn.shared_d_ff else None


FRAMEWORKS = {"maxtext": Framework(Rounding("MaxText"), as_yaml(_write), _host, writes_extras=True)}

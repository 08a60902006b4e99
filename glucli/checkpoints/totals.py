"""Count a checkpoint's logical parameters: unpacked, tied ones once, no buffers or scales.

A header doesn't say which tensors are buffers or copies, so names tell, or a few values.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any, Literal

from msgspec import Struct

from glucli.checkpoints.copies import copies_in
from glucli.checkpoints.modules import Module
from glucli.checkpoints.namings import leaf, parent_of
from glucli.checkpoints.search import LayerModules
from glucli.ffn import words
from glucli.ffn.traits import TRAITS, traits_of
from glucli.ffn.words import mentions
from glucli.formats.binary.tensors import TensorIndex

Standing = Literal[
    "parameter", "unknown", "doubtful", "placeholder", "router bias", "head", "no parameter"
]
"""An `unknown` tensor spoils any count. The config's total can settle a `doubtful` one."""
_Counted = tuple[str, Standing, int]
"""A tensor of a kind of layer, and its size over all of them."""

_BUFFER_NAMES = """inv_freq position_ids token_type_ids masked_bias causal_mask attn_mask
    num_batches_tracked running_mean running_var relative_position_index relative_coords_table
    final_logits_bias freqs freqs_cis cos_cached sin_cached _float_tensor rope_freqs.weight
    rope_factors_long.weight rope_factors_short.weight .version slope_rate query_decay key_decay
    diagonal_decay act_fn.beta act_fn.eps encoder.pos_enc pos_encoder.pe tokens_per_expert
    layer_scalar std_scale std_bias global_mean global_invstd norm_mean norm_std latent_mean
    latent_std codebook.embed embed_avg embed_sum cluster_size cluster_usage codebook.inited
    codebook.initialized empty_weight attn_mask_probs inv_timescales pos_idx_to_embed _integer
    act_scaling_factor fc_scaling_factor weight_scaling_factor LayerNorm.shift x_min x_max _amax
    _points_scale bin_centers fourier.frequencies fourier.phases head.boundaries dft_mat_hidden
    emb_mean emb_std _spatial_features _edge_features"""
_BUFFERS = tuple(_BUFFER_NAMES.split())
_DOUBTFUL = (
    *{end for traits in TRAITS.values() for end in traits.buffers},
    "moe_statics.e_score_correction_bias",
    "experts.e_score_correction_bias",
)
"""Buffers in some families, and parameters in others."""
_LAGUNA_GATE = "self_attn.g_proj.weight"
"""Laguna's router bias is a parameter under the name of DeepSeek's buffer. Few others have this."""
_PARAMETER_NAMES = """weight bias gamma beta alpha lambd token emb proj scale kernel gate
    query latents probe sinks a_log ssm_ rel_pos newline original time_ lora_ esm_s_combine"""
_PARAMETER_WORDS = tuple(_PARAMETER_NAMES.split())
_POSITIONS = re.compile(r"\w*pos\w*_emb\w*")
_HEADS = (
    "lm_head",
    "_out",
    "out_proj",
    "decoder",
    "output_projection",
    "vocab_projector",
    "output",
    "lm_loss",
    "pred_layer.proj",
)
_EMBEDDINGS = (
    "embed_tokens",
    "tokens_embed",
    "wte",
    "embed_in",
    "shared",
    "embeddings",
    "word_embedding",
    "transformer.w",
)
_TEXT_SECTIONS = ("text_config", "language_config", "llm_config", "decoder", "generator")


class Declared(Struct, frozen=True):
    """What the config tells about tensors that are parameters in one model and not in another."""

    total: int | None
    family: str
    ties: frozenset[bool]
    """What it says of tying the embeddings: nothing, one thing, or both."""
    placeholders: bool
    """The FFN's biases are GPTQ's placeholders, so others may be too."""
    built_in: bool
    """It is surely of a class in transformers."""

    @property
    def has_known_buffers(self) -> bool:
        """All of transformers' are listed here. Its total, if known, would show any stranger."""
        return self.built_in and self.total is None


def ties_in(config: Mapping[str, Any]) -> frozenset[bool]:
    nested = [s for s in map(config.get, _TEXT_SECTIONS) if isinstance(s, Mapping)]
    said = (section.get("tie_word_embeddings") for section in (config, *nested))
    ties = frozenset(value for value in said if isinstance(value, bool))
    # Until version 5, transformers tied by default and left the key out when it did.
    by_default = not nested and str(config.get("transformers_version")).startswith("4.")
    return ties or frozenset([True] if by_default else [])


def total_params(
    index: TensorIndex, layers: Sequence[LayerModules], declared: Declared
) -> int | None:
    """Return None unless the count is exact. Values are read only if no config confirms it."""
    counted = list(_counted(layers, declared))
    if _adds_up(_sums(counted, {}), declared):
        return declared.total
    told = {} if index.format == "gguf" else _by_values(index, layers, counted, declared)
    sums = _sums(counted, told)
    if _adds_up(sums, declared):
        return declared.total
    # A head that its values don't tell apart may be a copy that a converter left.
    unsure = sums["unknown"] or sums["doubtful"] or (sums["head"] and declared.ties != {False})
    if unsure or (declared.placeholders and sums["placeholder"]):
        return None
    biases = sums["router bias"] if traits_of(declared.family).learnt_selection_bias else 0
    return sums["parameter"] + sums["placeholder"] + sums["head"] + biases


def _counted(layers: Sequence[LayerModules], declared: Declared) -> Iterator[_Counted]:
    for contents in layers:
        kind, special = contents.kind, _statistics(contents)
        if not kind.prefix:
            special |= _tables(contents, _copy(declared, layers))
        if not declared.family and _LAGUNA_GATE in kind.tensors:
            special |= {n: "unknown" for n in kind.tensors if n.endswith(words.SELECTION_BIASES)}
        placed = {module.name for bank in contents.banks for module in bank.modules.values()}
        for module in contents.modules:
            copies = len(kind.heads) * (len(module.group.experts) or 1)
            for name, standing, size in _sizes(module):
                familiar = module.name in placed or _is_familiar(name, declared)
                named = special.get(name) or _by_name(name, declared)
                yield (
                    kind.head + name,
                    named or (standing if familiar else "doubtful"),
                    size * copies,
                )


def _sums(counted: Sequence[_Counted], told: Mapping[str, Standing]) -> Counter[Standing]:
    sums: Counter[Standing] = Counter()
    for name, standing, size in counted:
        sums[told.get(name, standing)] += size
    return sums


def _adds_up(sums: Counter[Standing], declared: Declared) -> bool:
    """Tell whether some choice of what is in doubt gives the config's own total."""
    unsure = sums["placeholder"] if declared.placeholders else 0
    sure = sums["parameter"] + sums["placeholder"] - unsure
    # T5's class always ties, but loads the head that Flan-T5 stores.
    heads = (sums["head"],) if declared.ties == {False} else (0, sums["head"])
    choices = product(heads, (0, sums["router bias"]), (0, sums["doubtful"]))
    left = ((declared.total or -1) - sure - sum(choice) for choice in choices)
    return not sums["unknown"] and any(0 <= rest <= unsure for rest in left)


def _by_values(
    index: TensorIndex,
    layers: Sequence[LayerModules],
    counted: Sequence[_Counted],
    declared: Declared,
) -> dict[str, Standing]:
    """Equal values prove a tie only for a head: a new model's other parts may start as clones."""
    standings = {name: standing for name, standing, _ in counted}
    copies = copies_in(index, layers)
    told: dict[str, Standing] = {
        n: "parameter" for n in copies.distinct if standings.get(n) == "head"
    }
    for names in copies.equal:
        others = [name for name in names if standings.get(name, "parameter") == "parameter"]
        told |= dict.fromkeys(others[1:], "doubtful")
        if declared.ties != {False}:
            heads = [name for name in names if standings.get(name) == "head"]
            biases = (f"{parent_of(name)}bias" for name in heads)
            tied = (*heads, *(name for name in biases if standings.get(name) == "doubtful"))
            told |= dict.fromkeys(tied, "no parameter")
    for name, standing in standings.items() if not declared.has_known_buffers else ():
        if (
            standing == "parameter"
            and _POSITIONS.fullmatch(leaf(name))
            and _is_sinusoid(index, name)
        ):
            told[name] = "doubtful"
    return told


def _is_sinusoid(index: TensorIndex, name: str) -> bool:
    """A fixed table begins with sin 0, and may be a buffer or a frozen parameter."""
    sizes = (4 if tensor.dtype == "F32" else 2 for _, tensor in index.find(name))
    return any(not any(index.sample(name, size, middle=False)) for size in sizes)


def _is_familiar(name: str, declared: Declared) -> bool:
    """Tell whether a name is one that parameters have. D is Mamba's."""
    last = leaf(name.rstrip(".0123456789"))
    return declared.has_known_buffers or last == "D" or mentions(last, _PARAMETER_WORDS)


def sliced_params(layers: Sequence[LayerModules], slices: int) -> int | None:
    """Matrices are cut and norms repeated; biases, routers and positions could be either."""
    total = 0
    for contents in layers:
        for module in contents.modules:
            either = module.biased or mentions(module.name, ("pos", "rout", "vision"))
            if contents.router or module.layout.packing or (either and module.is_matrix):
                return None
            size = sum(size for _, _, size in _sizes(module))
            total += size * len(contents.kind.heads) * (slices if module.is_matrix else 1)
    return total


def _by_name(name: str, declared: Declared) -> Standing | None:
    if not name.endswith(_DOUBTFUL):
        return "router bias" if name.endswith(words.SELECTION_BIASES) else None
    if not declared.family:
        return "unknown"
    return "no parameter" if name.endswith(traits_of(declared.family).buffers) else None


def _statistics(contents: LayerModules) -> dict[str, Standing]:
    """Find buffers named as parameters are: a vocoder's mean and scale, and frozen batch norms."""
    kind = contents.kind
    found = []
    for mean in (name for name in kind.tensors if name.endswith("mean") and leaf(name) == "mean"):
        found += [mean, f"{parent_of(mean)}scale"]
    norms = [parent_of(name) for name in kind.tensors if name.endswith(".running_var")]
    norms = [norm for norm in norms if mentions(kind.prefix + norm, ("backbone", "conv_encoder"))]
    # A detector's frozen norms count no batches, but for a few in the layers of old DETR files.
    frozen = [norm for norm in norms if f"{norm}num_batches_tracked" not in kind.tensors]
    for norm in norms if frozen and kind.prefix else frozen:
        found += [f"{norm}weight", f"{norm}bias"]
    return dict.fromkeys(found, "no parameter")


def _tables(contents: LayerModules, copy: Standing) -> dict[str, Standing]:
    """Find the embedding's copies: a head that may be tied, and those that T5 and BART keep."""
    modules = contents.modules
    tables = {m.shape for m in modules if m.is_matrix and m.name.endswith(_EMBEDDINGS)}
    shared = {m.shape for m in modules if leaf(m.name) == "shared"}
    found: dict[str, Standing] = {}
    for module in modules:
        twin = contents.kind.tensors.get(f"{parent_of(module.name)}bias")  # As in BERT's head.
        if twin and leaf(module.name) == "decoder" and "bias" in module.names:
            found[module.names["bias"]] = "doubtful"
        if mentions(module.name, words.MTP):
            found |= dict.fromkeys(module.names.values(), "no parameter")
        elif module.weight and module.shape in tables:
            if module.shape in shared and module.name.endswith("coder.embed_tokens"):
                found[module.names[module.weight]] = copy
            elif module.name.endswith(_HEADS) and module.layout.weights is not None:
                found[module.names[module.weight]] = "head"
    return found


def _copy(declared: Declared, layers: Sequence[LayerModules]) -> Standing:
    """Judge an encoder's or decoder's table beside a shared one. T5 unties only its head."""
    bare_t5 = any("DenseReluDense" in bank.parent for c in layers for bank in c.banks)
    t5 = traits_of(declared.family).shares_embeddings if declared.family else bare_t5
    if t5 or declared.ties == {True}:
        return "no parameter"
    return "parameter" if declared.ties == {False} else "unknown"


def _sizes(module: Module) -> Iterator[tuple[str, Standing, int]]:
    """Yield the name, standing and logical size of each tensor that is no known buffer."""
    packing = module.layout.packing
    if module.weight and not _is_buffer(module, module.weight):
        name, weights = module.names[module.weight], module.layout.weights
        yield (name, "unknown", 1) if weights is None else (name, "parameter", weights)
    gptq = packing and packing.format.placeholder_biases
    for suffix, size in module.loose_params():
        if not _is_buffer(module, suffix):
            yield module.names[suffix], "placeholder" if gptq else "parameter", size


def _is_buffer(module: Module, suffix: str) -> bool:
    tensor = module.tensor(suffix)
    mask = suffix == "bias" and len(tensor.shape) == 4 and module.weight is None  # As in GPT-2.
    packed = suffix == module.weight and module.layout.packing is not None
    counts = tensor.dtype in ("BOOL", "I64", "I32", "U8") and not packed
    return mask or counts or module.names[suffix].endswith(_BUFFERS)

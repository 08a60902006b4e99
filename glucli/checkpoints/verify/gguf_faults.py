"""Hold a GGUF file against its own metadata, from which llama.cpp works out each tensor's shape."""

from collections.abc import Iterator, Sequence

from glucli.checkpoints.banks import Bank, routed_by
from glucli.checkpoints.blocks import described
from glucli.checkpoints.gguf import Metadata
from glucli.checkpoints.search import LayerModules
from glucli.checkpoints.towers import LayerGroup, Tower
from glucli.checkpoints.verify.faults import Sighting, fault, no_mtp
from glucli.checkpoints.verify.unit_faults import lost_selection_bias
from glucli.reading.problems import Problem
from glucli.wording import numbered

_WIDTH, _EXPERT_WIDTH = "feed_forward_length", "expert_feed_forward_length"
_ONE_WIDTH = """arctic dbrx granite granite_swa granitehybrid granitemoe hunyuan-moe jamba llama
    llama-embed minicpm minimax-01 minimax-m2 mistral3 nomic-bert-moe olmoe phimoe refact"""
"""Their experts are as wide as feed_forward_length, whatever the other key says."""
_ONE_WIDTH_UNLESS_STATED = "cohere2moe grok"
_SPLIT_UNLESS_STATED = """glm4moe grovemoe hy_v3 llada-moe mellum nemotron_h nemotron_h_moe qwen2moe
    qwen35moe qwen3moe qwen3next qwen3vlmoe qwen4exp rnd1"""
"""Without their own key, the experts that run share feed_forward_length among them."""
_NEEDS_SELECTION_BIAS = """afmoe bailingmoe3 glm4moe kimi-linear laguna lfm2moe minimax-m2
    nemotron_h_moe"""
_OWN_LISTS = ("blk", "enc.blk", "dec.blk")
_ALL_SPARSE_OR_NONE = ("llama", "granite", "minicpm")
_CONVERT_AGAIN = "llama.cpp refuses the file: convert the model again"
_SET_KEY = "llama.cpp refuses the file: correct the key, or convert the model again"

Claim = tuple[float | None, str]
"""The size that llama.cpp expects, and the metadata's words for it."""


def block_count(layers: Sequence[LayerModules], metadata: Metadata) -> Iterator[Problem]:
    """The count includes the multi-token-prediction layers."""
    if metadata.known and not _states_sizes(metadata):
        if any(contents.kind.prefix in _OWN_LISTS for contents in layers):
            _, claim = _stated("block_count", 0, metadata)
            yield fault(
                "layer-count-mismatch", "blocks", f"{claim}, but has to count the layers", _SET_KEY
            )
        return
    stored = {layer for c in layers if c.kind.prefix == "blk" for layer in c.kind.heads}
    if not stored or not (declared := metadata.count("block_count")):
        return
    count, evidence = declared
    predicting, _ = metadata.count("nextn_predict_layers") or (0, None)
    first, end = min(stored), max(stored) + 1
    span = (first, end) if end - first == len(stored) else None
    if predicting and span == (0, count - predicting):
        yield no_mtp("the metadata")
    elif span not in ((0, count), (count - predicting, count)):  # The second is what --mtp writes.
        what = f"{evidence.text}, but the file has {numbered('layer', stored)}"
        yield fault("layer-count-mismatch", "blocks", what, "convert the model again")


def against_metadata(towers: Sequence[Tower], metadata: Metadata) -> Iterator[Sighting]:
    for tower in (tower for tower in towers if metadata.known and tower.prefix in _OWN_LISTS):
        for run in tower.runs:
            yield from ((each, tower.name, run.heads) for each in _absent(tower, run, metadata))
            for bank in (bank for bank in run.banks if not bank.flaw):
                for layer in run.heads:
                    sizes = _sizes(bank, layer, metadata)
                    yield from ((each, tower.name, (layer,)) for each in sizes)


def _absent(tower: Tower, run: LayerGroup, metadata: Metadata) -> Iterator[Problem]:
    contents = run.contents
    bare = not (run.banks or contents.strays) and "ffn_norm.weight" in contents.kind.tensors
    if bare and all(metadata.at(_WIDTH, layer) for layer in run.heads):
        yield fault("missing-tensor", "unit", "ffn_norm has no FFN after it", _CONVERT_AGAIN)
    for bank in run.banks:
        activation, _ = metadata.activation("text", bank.unit) or (None, None)
        alone = len(tower.fullest.get(bank.first.name, bank).modules) == len(bank.modules)
        if activation == "silu" and bank.unit.gated is False and alone:
            what = f"{metadata.architecture} is gated, but {described(bank.first)} has no gate"
            yield fault("missing-tensor", "gate", what, _CONVERT_AGAIN)
    if not (experts := next((bank for bank in run.banks if bank.role == "routed"), None)):
        stated = metadata.count("expert_count")
        if stated and run.banks and metadata.architecture in _ALL_SPARSE_OR_NONE:
            what = f"{stated[1].text}, but the weights are dense: {described(run.banks[0].first)}"
            yield fault("variant-mismatch", "experts", what, _SET_KEY)
        return
    if contents.router is None:
        if not any("gate_inp" in name or "router" in name for name in contents.kind.tensors):
            yield fault("missing-tensor", "router", "the experts have no router", _CONVERT_AGAIN)
    elif not experts.flaw and (routed_by(contents.router) or 0) < experts.count:
        what = f"the router {described(contents.router)} does not score {experts.count} experts"
        yield fault("shape-mismatch", "router", what, _CONVERT_AGAIN)
    needed = metadata.architecture in _NEEDS_SELECTION_BIAS.split() and _states_sizes(metadata)
    if needed and not contents.selection_bias:
        yield lost_selection_bias()


def _sizes(bank: Bank, layer: int, metadata: Metadata) -> Iterator[Problem]:
    unit, routed = bank.unit, bank.role == "routed"
    if "chexps" in bank.first.name:  # GroveMoE's small experts have keys of their own.
        return
    checks = {"d_ff": (unit.d_ff, _width(bank, layer, metadata))}
    if not (routed and any("latent" in key for key in metadata.values)):
        checks["d_model"] = unit.d_model, _needed("embedding_length", layer, metadata)
    if routed and bank.stacked:
        checks["expert count"] = bank.count, _needed("expert_count", layer, metadata)
    for fact, (have, (want, claim)) in checks.items():
        if want is not None and have != want:
            what = f"{claim}, but the weights have {fact} {have} ({described(bank.first)})"
            yield fault(
                "shape-mismatch", (bank.role if fact == "d_ff" else "", fact), what, _SET_KEY
            )
    if routed and (claim := _top_k_fault(bank.count, layer, metadata)):
        yield fault("shape-mismatch", "top-k", f"{claim}, with {bank.count} experts", _SET_KEY)


def _top_k_fault(experts: int, layer: int, metadata: Metadata) -> str:
    """Too many is the rule top-k-exceeds-experts'."""
    used, claim = _needed("expert_used_count", layer, metadata)
    usable = used is None or (type(used) is int and used > 0)
    return "" if usable or experts == 1 else claim


def _stated(name: str, layer: int, metadata: Metadata) -> Claim:
    key, value = f"{metadata.architecture}.{name}", metadata.at(name, layer)
    lacking = "no number" if key in metadata.values else "absent"
    return value, f"{key} is {lacking if value is None else value}"


def _states_sizes(metadata: Metadata) -> bool:
    """A file that lacks even the number of layers gets one finding for all that it lacks."""
    return metadata.count("block_count") is not None


def _needed(name: str, layer: int, metadata: Metadata) -> Claim:
    """To llama.cpp, an absent key is 0."""
    value, claim = _stated(name, layer, metadata)
    return (0 if value is None and _states_sizes(metadata) else value), claim


def _width(bank: Bank, layer: int, metadata: Metadata) -> Claim:
    name = metadata.architecture
    width, claim = _needed(_WIDTH, layer, metadata)
    if bank.role == "shared":
        return _shared_width(bank, layer, metadata)
    if bank.role == "routed" and name not in _ONE_WIDTH.split():
        return _expert_width(layer, metadata)
    if bank.role == "dense" and name == "arctic":
        return _stated("embedding_length", layer, metadata)
    if width and name == "qwen":
        return width // 2, f"{claim} for gate and up together"
    return width, claim


def _expert_width(layer: int, metadata: Metadata) -> Claim:
    own, claim = _needed(_EXPERT_WIDTH, layer, metadata)
    width, used = metadata.at(_WIDTH, layer), metadata.at("expert_used_count", layer)
    if not own and width and metadata.architecture in _ONE_WIDTH_UNLESS_STATED.split():
        return width, f"{claim}, so llama.cpp takes {_WIDTH}, {width}"
    if not own and width and used and metadata.architecture in _SPLIT_UNLESS_STATED.split():
        return width // used, f"{claim}, so llama.cpp takes {width} / {used}"
    return own, claim


def _shared_width(bank: Bank, layer: int, metadata: Metadata) -> Claim:
    """Some architectures state one shared expert's width, and others that of all together."""
    count = metadata.at("expert_shared_count", layer) or 1
    width, claim = _stated("expert_shared_feed_forward_length", layer, metadata)
    if not width and metadata.architecture in ("deepseek", "deepseek2", "glm4moe"):
        width, claim = _stated(_EXPERT_WIDTH, layer, metadata)
        return width and width * count, f"{claim} for each of {count} shared experts"
    return (bank.unit.d_ff if not width or width * count == bank.unit.d_ff else width), claim

"""Check that packed matrices have their scales, and are those that the config says are packed."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Final

from glucli.checkpoints.blocks import described
from glucli.checkpoints.modules import Module
from glucli.checkpoints.packing import INTEGERS
from glucli.checkpoints.towers import LayerGroup, Tower
from glucli.checkpoints.verify.faults import Sighting, fault
from glucli.ffn.words import mentions
from glucli.reading.exclusions import Exclusions
from glucli.reading.problems import Problem
from glucli.reading.quantizer import Quantizer
from glucli.reading.reading import Doubt, Reading
from glucli.wording import listed

_RULE: Final = "quant-config-mismatch"
_KEY = ("quantization_config",)
_PACKS_ALL = ("fp8", "fbgemm_fp8", "modelopt", "compressed-tensors", "gptq", "awq", "bitsandbytes")
"""Their loaders expect each linear layer to be packed, unless it is excluded."""
_PICKS_MODULES = """dynamic extra_config modules_in_block_to_quantize modules_to_convert
    quantized_layers block_name_to_quantize"""
_PACKS_STACKS = ("fp8", "mxfp4")
"""They pack stacked experts, which are no linear layers. MXFP4 packs nothing else."""
_LEFT_ALONE = ("c_fc", "c_proj", "DenseReluDense.wo")
"""GPT-2's matrices are no linear layers either, and transformers keeps T5's down in float32."""
_PACKS_ROUTERS = ("fp8", "modelopt", "compressed-tensors")
_LINEAR_ROUTERS = ("qwen3_moe", "qwen3_vl_moe")
"""vLLM builds their routers as any other linear layer. Most families' are never quantized."""
_SCALES = ("scale", "absmax", "scb")
_NEEDED = """scales qzeros biases absmax quant_map nested_absmax nested_quant_map SCB scale
    weight_scale weight_scale_inv weight_scale_2 weight_global_scale weight_zero_point
    input_scale input_global_scale"""
"""What a matrix can't do without, if its like in other layers has it."""
_QUANTIZE_AGAIN = "the packed values mean nothing alone: find the missing shard, or quantize again"


def storage_faults(
    towers: Sequence[Tower], quantizer: Quantizer, config: Reading
) -> Iterator[Sighting]:
    exclusions = Exclusions(quantizer.skips)
    for tower in towers:
        peers = _companions(tower)
        for run in tower.runs:
            for module in _matrices(run):
                if problem := _lost_scales(module, peers, quantizer):
                    yield problem, tower.name, run.heads
            if config.origin == "transformers" and tower.declared and tower.kind == "text":
                for problem, layers in _against_config(run, quantizer, exclusions, config):
                    yield problem, tower.name, layers


def unfollowed_settings(quantizer: Quantizer) -> Iterator[Doubt]:
    """Say so where the matrices can't be held against all of the quantizer's settings."""
    if quantizer.method in _PACKS_ALL and (
        not _uniform(quantizer) or Exclusions(quantizer.skips).unread
    ):
        what = "the quantizer picks modules in a way that glu can't follow"
        how = "load the model, and look for missing keys"
        yield Doubt(f"{what}, so some may be packed otherwise than it says", how, assumed=False)


def _matrices(run: LayerGroup) -> list[Module]:
    return [module for bank in run.banks for module in bank.modules.values() if module.weight]


def _storage(module: Module) -> object:
    weight = module.tensor(module.weight or "")
    return module.name, module.weight, weight.dtype, weight.shape


def _is_packed(module: Module) -> bool:
    narrow = module.tensor(module.weight or "").dtype.startswith(("F8", "F4", "I", "U"))
    return narrow or module.layout.packing is not None


def _companions(tower: Tower) -> dict[object, set[str]]:
    found: dict[object, set[str]] = defaultdict(set)
    for module in (module for run in tower.runs for module in _matrices(run)):
        found[_storage(module)].update(module.names.keys() & _NEEDED.split())
    return found


def _lost_scales(
    module: Module, peers: Mapping[object, set[str]], quantizer: Quantizer
) -> Problem | None:
    if not _is_packed(module):
        return None
    needed = _by_format(module, quantizer) | (
        peers[_storage(module)] if _uniform(quantizer) else set()
    )
    missing = sorted(needed - module.names.keys())
    if _is_unscaled(module, quantizer):
        missing = sorted(peers[_storage(module)]) or ["scales"]
    if not missing:
        return None
    what = f"{module.stored_name} is quantized, but has no {listed(missing, 'or')}"
    return fault("missing-tensor", "scales", what, _QUANTIZE_AGAIN)


def _is_unscaled(module: Module, quantizer: Quantizer) -> bool:
    if module.weight not in ("weight", "qweight", "weight_packed", "blocks"):
        return False
    beside = {name for name in module.group.tensors if name.startswith(module.name)}
    if any(mentions(name, _SCALES) for name in beside):
        return False
    # With no settings, FP8 may be a plain cast, and a project may have its own name for a scale.
    alone = beside <= set(module.names.values())
    return bool(quantizer.section) or (alone and module.tensor(module.weight).dtype in INTEGERS)


def _by_format(module: Module, quantizer: Quantizer) -> set[str]:
    """Return what this module's format always stores, beside the main scales."""
    method, packing = quantizer.method, module.layout.packing
    if module.weight == "qweight" and method in ("gptq", "awq"):
        return {"scales", "qzeros"}
    if "absmax" in module.names and method == "bitsandbytes":
        return {"quant_map"}
    if packing and packing.format.name == "nvfp4" and method in ("modelopt", "compressed-tensors"):
        return {"weight_scale_2" if method == "modelopt" else "weight_global_scale"}
    return set()


def _uniform(quantizer: Quantizer) -> bool:
    """Tell whether all that is not excluded is packed, and in one way."""
    section = quantizer.section
    groups = section.get("config_groups")
    groups = list(groups.values()) if isinstance(groups, Mapping) else []
    everywhere = all(isinstance(g, Mapping) and g.get("targets") == ["Linear"] for g in groups)
    picks = any(section.get(key) for key in _PICKS_MODULES.split())
    mlx_exceptions = quantizer.exceptions and not quantizer.method
    return everywhere and len(groups) < 2 and not picks and not mlx_exceptions


def _against_config(
    run: LayerGroup, quantizer: Quantizer, exclusions: Exclusions, config: Reading
) -> Iterator[tuple[Problem, Sequence[int]]]:
    method, modules = quantizer.method, _matrices(run)
    if not quantizer.section:
        packed = (m for m in modules if _is_packed(m) and m.names.keys() - {"weight", "bias"})
        saved = config.document and config.document.data.get("architectures")
        if config.certain and saved and not config.quantized and (module := next(packed, None)):
            what = f"{described(module)} is {module.layout.label}, but the config has no {_KEY[0]}"
            advice = (
                "loaders take it for plain weights: restore the section that the quantizer wrote"
            )
            yield fault(_RULE, "undeclared", what, advice), list(run.heads)
        return
    if method not in _PACKS_ALL + _PACKS_STACKS:
        return
    router = run.contents.router
    linear = method in _PACKS_ROUTERS and (config.family or "").startswith(_LINEAR_ROUTERS)
    for module in (*modules, *([router] if router and linear else ())):
        title = "the router " * (module is router)
        for layer, head in run.heads.items():
            if problem := _listing_fault(head, module, title, quantizer, exclusions):
                yield problem, [layer]
    for module in modules if _uniform(quantizer) else ():
        if problem := _other_sizes(module, quantizer):
            yield problem, list(run.heads)


def _listing_fault(
    head: str, module: Module, title: str, quantizer: Quantizer, exclusions: Exclusions
) -> Problem | None:
    name = head + module.stored_name.removesuffix(f".{module.weight}")
    if _is_packed(module):
        if not exclusions.surely(name):
            return None
        what = f"{title}{name} is {module.layout.label}, but the exclusion list names it"
        return fault(
            _RULE, "listed", what, "loaders expect plain weights: take it off the list", _KEY
        )
    pending = quantizer.section.get("quantization_status", "compressed") != "compressed"
    if (
        not _is_quantizable(module, quantizer)
        or pending
        or not _uniform(quantizer)
        or not _packs_weights(quantizer)
    ):
        return None
    if exclusions.perhaps(name) or exclusions.perhaps(name.replace(".experts.", ".experts.0.")):
        return None
    if exclusions.unread:
        what = f"{title}{name} is {module.layout.label}, and glu can't tell whether it is excluded"
        advice = (
            f"glu runs no input's regular expression: check that {exclusions.unread[0]} matches"
        )
        return fault(_RULE, "unread", what, advice, _KEY, severity="note")
    what = f"{title}{name} is {module.layout.label}, but {_KEY[0]} does not exclude it"
    advice = (
        f"loaders expect {quantizer.method}'s tensors: add it to the exclusion list, "
        "or remove the section if nothing is quantized"
    )
    return fault(_RULE, ("unlisted", title), what, advice, _KEY)


def _is_quantizable(module: Module, quantizer: Quantizer) -> bool:
    method = quantizer.method
    if len(module.shape) == 3:
        return method in _PACKS_STACKS
    linear = module.stored_name.endswith(".weight") and not module.name.endswith(_LEFT_ALONE)
    return linear and method != "mxfp4"


def _packs_weights(quantizer: Quantizer) -> bool:
    """A section may quantize only the activations or the key-value cache."""
    section = quantizer.section
    if isinstance(groups := section.get("config_groups"), Mapping) and groups:
        return all(group.get("weights") for group in groups.values())
    return quantizer.method not in ("modelopt", "compressed-tensors") or bool(
        section.get("quant_algo")
    )


def _other_sizes(module: Module, quantizer: Quantizer) -> Problem | None:
    stored, declared = module.layout.packing, quantizer.packing
    if stored is None or len(module.shape) != 2 or None in module.shape:
        return None
    pairs = {"bits": (stored.bits, declared.bits), "tile": (stored.block, declared.block)}
    whole_rows = declared.group_size == -1 or (declared.group_size or 0) >= (module.shape[1] or 0)
    if not (whole_rows and stored.group_size == -1) and not (module.shape[1] or 0) % (
        declared.group_size or 1
    ):
        pairs["group size"] = stored.group_size, declared.group_size
    for fact, (have, want) in pairs.items():
        if have and want and have != want:
            what = f"{_KEY[0]} gives {fact} {want}, but {described(module)} has {have}"
            advice = "use the config that the quantizer wrote with these weights"
            return fault(_RULE, fact, what, advice, _KEY)
    return None

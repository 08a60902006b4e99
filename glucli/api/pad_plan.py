"""What `pad` must change in a config and its tensors, or why zeros would not be harmless."""

import json
from collections import defaultdict
from copy import deepcopy
from functools import reduce
from operator import getitem
from typing import Any, NoReturn

from msgspec import Struct

from glucli.configs.vocabulary import fact_named
from glucli.errors import InputError, UsageError
from glucli.ffn import words
from glucli.ffn.activations import ACTIVATIONS
from glucli.ffn.deployment import ESSENTIAL_MULTIPLE
from glucli.ffn.model import Block, Role, Stack
from glucli.ffn.sizing import round_up
from glucli.formats.text.parsing import parse_document
from glucli.reading.stored import StoredUnit, StoredWeights, projections_of
from glucli.results.pad import Widening
from glucli.rules.subject import Subject
from glucli.rules.widths import Width, widths
from glucli.weights.pad import Stretch, stretches_of

_Site = tuple[str, Role, int]
"""A stack, a role and a layer."""


class PadPlan(Struct, frozen=True):
    config: str
    stretches: dict[str, Stretch]
    widened: list[Widening]


def plan_padding(subject: Subject, weights: StoredWeights, d_ff: int | None) -> PadPlan | None:
    """The new config decides the widths, since one key may size several FFNs."""
    assert subject.document
    before = _reread(subject, subject.document.data)
    after = _to_width(before, d_ff) if d_ff else _to_targets(before)
    if after is before:
        return None
    old, new = _sizes(before), _sizes(after)
    kept = {site: len(sizes) for site, sizes in old.items()} == {s: len(n) for s, n in new.items()}
    if not kept or any(a > b for site in old for a, b in zip(old[site], new[site], strict=True)):
        _refuse(subject, "the key for this width changes more than the width")
    grown = {(*s, a): b for s in old for a, b in zip(old[s], new[s], strict=True)}
    # A stored prediction layer may be undeclared, and is then built like the last layer.
    alike = {(role, width): wider for (_, role, _, width), wider in grown.items()}
    kinds = {stack.name: stack.kind for stack in _stacks(subject)}
    stretches: dict[str, Stretch] = {}
    layers: dict[tuple[str, Role, int, int], set[int]] = defaultdict(set)
    for unit in weights.units():
        width, kind = unit.up.shape[0], kinds[unit.stack]
        usual = alike.get((unit.role, width), width) if kind == "mtp" else width
        if (wider := grown.get((unit.stack, unit.role, unit.layer, width), usual)) != width:
            _require_harmless(
                subject,
                unit,
                in_side_tower=kind not in ("text", "mtp") and "text" in kinds.values(),
            )
            stretches.update(stretches_of(weights.index, unit, wider))
            layers[unit.stack, unit.role, width, wider].add(unit.layer)
    if not _adds_only_channels(before, after):
        _require_no_other_reader(subject, weights, stretches)
    assert after.document
    widened = [Widening(s, role, sorted(own), a, b) for (s, role, a, b), own in layers.items()]
    return PadPlan(after.document.text, stretches, widened)


def _refuse(subject: Subject, reason: str) -> NoReturn:
    raise InputError(subject.name, f"can't be padded: {reason}")


def _stacks(subject: Subject) -> tuple[Stack, ...]:
    reading = subject.reading
    return reading.model.stacks if reading and reading.model else ()


def _sizes(subject: Subject) -> dict[_Site, list[int]]:
    sizes: dict[_Site, list[int]] = defaultdict(list)
    for stack in _stacks(subject):
        for block in stack.blocks:
            for layer in block.layers or ():
                sizes[stack.name, block.role, layer].append(block.unit.d_ff or 0)
    return sizes


def _reread(subject: Subject, data: object) -> Subject:
    assert subject.with_config
    assert subject.document
    text = json.dumps(data, indent=2, ensure_ascii=False) + "\n"
    return subject.with_config(parse_document(subject.document.file, text.encode()))


def _to_width(subject: Subject, d_ff: int) -> Subject:
    """Widen the main FFN: the first stack's largest."""
    block = max(_stacks(subject)[0].blocks, key=lambda block: block.params or 0)
    if d_ff < (block.unit.d_ff or 0):
        raise UsageError(f"--d-ff {d_ff} is narrower than the model's {block.unit.d_ff}")
    return subject if d_ff == block.unit.d_ff else _widened(subject, block, d_ff)


def _to_targets(subject: Subject) -> Subject:
    alone = all(stack.kind != "text" for stack in _stacks(subject))
    # Each step mends one width for good, and may mend others that follow from its key.
    for _ in range(len(widths(subject))):
        needy = (w for w in widths(subject) if _is_ragged(w) and (alone or not w.in_side_tower))
        if width := next(needy, None):
            subject = _widened(subject, width.block, round_up(width.d_ff, width.fit.working_step()))
    return subject


def _is_ragged(width: Width) -> bool:
    miss = width.fit.misses(width.d_ff).get("d_ff")
    unaligned = width.d_ff % (ESSENTIAL_MULTIPLE * width.fit.ranks)
    return bool(unaligned or (miss and miss.effect != "padded"))


def _widened(subject: Subject, block: Block, d_ff: int) -> Subject:
    assert subject.document
    data, own = deepcopy(subject.document.data), block.key_of("d_ff")
    path = (own or block.key_of("d_model") or ("",))[:-1]
    section: Any = reduce(getitem, path, data)  # type: ignore[arg-type]
    if own and isinstance(section, list):
        section[int(own[-1])] = d_ff
    else:
        section.update(block.keys_for("d_ff", d_ff))
    changed = _reread(subject, data)
    if not any(b.role == block.role and b.unit.d_ff == d_ff for _, b in changed.blocks()):
        _refuse(subject, f"its config has no key that can state a width of {d_ff}")
    if isinstance(section, dict) and block.role == "dense":
        # Configs repeat a width under names that only other runtimes read.
        echoes = (k for k, v in section.items() if fact_named(k) == "d_ff" and v == block.unit.d_ff)
        section.update(dict.fromkeys(list(echoes), d_ff))
        if _sizes(echoed := _reread(subject, data)) == _sizes(changed):
            return echoed
    return changed


def _require_harmless(subject: Subject, unit: StoredUnit, *, in_side_tower: bool) -> None:
    if in_side_tower:
        _refuse(subject, f"the same key sizes the {unit.stack} tower")
    if any(each.packing for each in projections_of(unit).values()):
        _refuse(subject, "it is quantized; pad the original, and quantize that")
    if unit.caveat:
        _refuse(subject, f"zeros may change its output, since {unit.caveat}")
    if unit.unit.activation not in ACTIVATIONS:
        unknown = f"its activation ({unit.unit.activation or 'unknown'})"
        _refuse(subject, f"zeros may change its output, if {unknown} looks across channels")


def _adds_only_channels(before: Subject, after: Subject) -> bool:
    """Whether the exact totals show that nothing but the FFNs has grown."""
    readings = (subject.declared for subject in (before, after))
    rest = [
        r.total_params - (r.model.params or 0) for r in readings if r and r.model and r.total_params
    ]
    return len(rest) == 2 and rest[0] == rest[1]


def _require_no_other_reader(
    subject: Subject, weights: StoredWeights, stretches: dict[str, Stretch]
) -> None:
    """The key for a width can size more than FFNs, such as a Mamba mixer or a head."""
    others = {
        size for s in _stacks(subject) for b in s.blocks for size in (b.unit.d_model, b.per_layer)
    }
    suspect = {n * each.before for each in stretches.values() for n in (1, 2)} - others
    in_ffns = {
        name
        for unit in weights.units()
        for each in projections_of(unit).values()
        for name in (each.weight, each.bias)
    }
    unrelated = (*words.ATTENTION, *words.VISION, *words.AUDIO, "embed", "lm_head", "wpe")
    for shard in weights.index.shards:
        for name, tensor in shard.tensors.items():
            if (
                name not in in_ffns
                and suspect & {*tensor.shape}
                and not words.mentions(name, unrelated)
            ):
                _refuse(subject, f"{name} is as wide as the FFN, and its key may size that too")

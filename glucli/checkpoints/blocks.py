"""Turn towers into the model: structure from the tensors, and the rest from the config."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec import Struct, structs

from glucli.checkpoints.banks import Bank
from glucli.checkpoints.gguf import Metadata
from glucli.checkpoints.modules import Module
from glucli.checkpoints.towers import LayerGroup, Tower, kind_of
from glucli.ffn.model import Block, Evidence, Fact, Role, Routing, Stack, Unit, fold
from glucli.wording import plural


class PlacedBank(Struct, frozen=True):
    """A bank in some layers, with all that is known of it."""

    run: LayerGroup
    bank: Bank
    unit: Unit
    role: Role
    declared: Block | None
    evidence: Mapping[Fact, Evidence]
    """For the facts that come from the file's own metadata."""
    top_k: int | None
    routing: Routing


def place(tower: Tower, stacks: Sequence[Stack], metadata: Metadata) -> list[PlacedBank]:
    """`stacks` are all that the config declares, for a tower that is paired with none."""
    runs = (part for run in tower.runs for part in _by_activation(run, metadata))
    return [_placed(tower, run, bank, stacks, metadata) for run in runs for bank in run.banks]


def _by_activation(run: LayerGroup, metadata: Metadata) -> list[LayerGroup]:
    """In a GGUF file, layers that store the same may be clamped or made sparse differently."""
    if not metadata.architecture:
        return [run]
    parts: dict[object, dict[int, str]] = defaultdict(dict)
    for layer, head in run.heads.items():
        parts[tuple(metadata.modifier(bank.role, layer) for bank in run.banks)][layer] = head
    return [structs.replace(run, heads=heads) for heads in parts.values()]


def stack_of(tower: Tower, banks: Sequence[PlacedBank], metadata: Metadata, slices: int) -> Stack:
    equal: dict[object, list[PlacedBank]] = defaultdict(list)
    for placed in banks:
        equal[id(placed.run), placed.role, placed.unit].append(placed)
    blocks = fold(_block(tower, group, slices) for group in equal.values())
    ordered = sorted(blocks, key=lambda block: (block.layers or (), block.role == "shared"))
    stack = tower.declared
    heads = (stack.heads, stack.kv_heads) if stack else metadata.heads(tower.kind)
    return Stack(tower.name, tower.kind, tuple(ordered), *heads)


def has_placeholders(bank: Bank) -> bool:
    """AutoGPTQ long gave every layer a bias, of zeros where the model has none."""
    packings = (module.layout.packing for module in bank.modules.values())
    gptq = all(packing and packing.format.placeholder_biases for packing in packings)
    return gptq and bank.unit.biases >= bank.modules.keys()


def described(module: Module) -> str:
    """Name a module's weight with its logical shape, for people."""
    sizes = ", ".join("?" if size is None else str(size) for size in module.shape)
    return f"{module.stored_name.removesuffix('.weight')} [{sizes}]"


def closest(bank: Bank, blocks: Sequence[Block]) -> Block | None:
    """Return the block most like this bank. Dense and shared units can stand for each other."""
    alike = (block for block in blocks if (block.role == "routed") == (bank.role == "routed"))
    return max(
        alike, key=lambda b: (same_size(b.unit, bank.unit), b.role == bank.role), default=None
    )


def same_size(a: Unit, b: Unit) -> bool:
    return (a.gated, a.d_model, a.d_ff) == (b.gated, b.d_model, b.d_ff)


def _placed(
    tower: Tower, run: LayerGroup, bank: Bank, stacks: Sequence[Stack], metadata: Metadata
) -> PlacedBank:
    unit, role, top_k = bank.unit, bank.role, None
    evidence: dict[Fact, Evidence] = {}
    declared = _counterpart(tower, run, bank, stacks)
    if has_placeholders(bank) and (declared or unit.gated):
        real = declared.unit.biases if declared else ()
        unit = structs.replace(unit, biases=unit.biases.intersection(real))
    if declared:
        role, top_k = declared.role, declared.top_k
        unit = _completed(unit, declared.unit, sound=bank.flaw is None)
    if unit.activation is None and (found := metadata.activation(tower.kind, bank.unit)):
        activation = metadata.modifier(bank.role, min(run.heads)) + found[0]
        unit, evidence["activation"] = structs.replace(unit, activation=activation), found[1]
    if role == "routed" and top_k is None and (used := metadata.count("expert_used_count")):
        top_k, evidence["top_k"] = used
    routing = declared.routing if declared else Routing()
    if role == "routed" and metadata.architecture:
        routing, said = metadata.routing(biased=bool(run.contents.selection_bias))
        evidence |= said
    return PlacedBank(run, bank, unit, role, declared, evidence, top_k, routing)


def _completed(stored: Unit, declared: Unit, *, sound: bool) -> Unit:
    """Take the activation, unless it is another structure's, and the sizes that packing hides."""
    if None not in (stored.gated, declared.gated) and stored.gated != declared.gated:
        return stored
    unit = structs.replace(stored, activation=declared.activation, constants=declared.constants)
    if not sound:
        return unit
    hidden = [fact for fact in ("gated", "d_model", "d_ff") if getattr(stored, fact) is None]
    return structs.replace(unit, **{fact: getattr(declared, fact) for fact in hidden})


def _counterpart(
    tower: Tower, run: LayerGroup, bank: Bank, stacks: Sequence[Stack]
) -> Block | None:
    """Return the declared block that this bank is meant to be."""
    if tower.declared:
        return closest(bank, run.declared) or closest(bank, tower.declared.blocks)
    kind = kind_of(f"{tower.prefix}.{bank.parent}")
    blocks = (block for stack in stacks if kind in (None, stack.kind) for block in stack.blocks)
    equal = [block for block in blocks if same_size(block.unit, bank.unit)]
    if not tower.prefix:  # An FFN outside the numbered layers is declared as one more of them.
        equal = equal[-1:]
    return closest(bank, equal) if len({block.unit.activation for block in equal}) == 1 else None


def _block(tower: Tower, banks: Sequence[PlacedBank], slices: int) -> Block:
    first = banks[0]
    layers = tuple(sorted(first.run.heads))
    count = sum(placed.bank.count for placed in banks)
    modules = (p.bank.modules.get(name) for p in banks for name in p.bank.naming.names)
    labels = (module.layout.label for module in modules if module)
    return Block(
        first.unit,
        layers,
        first.role,
        count,
        first.top_k,
        uses=first.declared.uses if first.declared else 1,
        storage=" + ".join(dict.fromkeys(labels)),
        layer_bytes=(slices * sum(placed.bank.stored_bytes for placed in banks),) * len(layers),
        evidence=_evidence(tower, first, count),
        routing=first.routing,
    )


def _evidence(tower: Tower, placed: PlacedBank, count: int) -> dict[Fact, Evidence]:
    declared = placed.declared
    evidence = {**(declared.evidence if declared else {}), **placed.evidence}
    if placed.unit.activation is None:
        evidence.pop("activation", None)
    for fact, text in _seen(tower, placed, count).items():
        said = evidence.get(fact)
        if said and declared and _agrees(fact, placed, count, declared):
            evidence[fact] = Evidence(text, said.key, rewrite=said.rewrite)
        else:
            evidence[fact] = Evidence(text)
    return evidence


def _agrees(fact: Fact, placed: PlacedBank, count: int, declared: Block) -> bool:
    """A finding about a stored size may point at the config's key only if that gives the size."""
    if fact == "experts":
        return count == declared.per_layer
    return fact == "layers" or getattr(placed.unit, fact) == getattr(declared.unit, fact)


def _seen(tower: Tower, placed: PlacedBank, count: int) -> dict[Fact, str]:
    bank, modules = placed.bank, placed.bank.modules
    seen: dict[Fact, str] = {"layers": tower.extent}
    if placed.role == "routed":
        how = f"in {described(bank.first)}" if bank.stacked else "stored one by one"
        seen["experts"] = f"{plural(count, 'expert')} {how}"
    if bank.unit.gated is None:
        return seen
    up = described(modules["up"])
    gate = described(modules["gate"]) if "gate" in modules else None
    seen["gated"] = gate or f"{up} {'holds gate and up' if bank.fused else 'has no gate'}"
    seen["d_model"], seen["d_ff"] = up, described(modules["down"])
    seen["biases"] = "bias tensors" if placed.unit.biases else "no bias tensors"
    if placed.unit.biases != bank.unit.biases:
        seen["biases"] = "GPTQ's placeholders only"
    return seen

"""Read a transformers config whose `model_type` glu knows."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from glucli.configs.keys import Keys
from glucli.configs.transformers import provenance, remarks
from glucli.configs.transformers.config import UnknownError
from glucli.configs.transformers.custom import (
    Code,
    custom_class,
    doubts_about_code,
    type_of_code,
)
from glucli.configs.transformers.family import is_on, size_of
from glucli.configs.transformers.heads import with_heads
from glucli.configs.transformers.registry import family_named
from glucli.configs.transformers.stacks import BuiltConfig, towers_of
from glucli.configs.transformers.strangers import doubts_about_keys
from glucli.configs.transformers.totals.count import total_params
from glucli.ffn.model import KeyPath, Model, Stack
from glucli.ffn.traits import traits_of
from glucli.formats.text.document import Document
from glucli.reading.problems import Problem
from glucli.reading.reading import Doubt, Reading


def read_transformers(
    document: Document, aliases: Mapping[str, str] = {}, path: KeyPath = ()
) -> Reading | None:
    """Return None without a known `model_type`, or for a file that only mentions one.

    `aliases` map a user's own types to known ones. `path` leads to a config inside another.
    """
    keys = Keys(document, path, strict=True)
    written = keys.raw("model_type")
    if not isinstance(written, str):
        return None
    vouched = written in aliases
    own_class = None if vouched else custom_class(keys)
    model_type = aliases[written] if vouched else type_of_code(written, own_class)
    family = family_named(model_type)
    if family is None and not own_class and provenance.is_meant_for_transformers(document):
        model_type = provenance.respelt_type(keys, written) or written
        family = family_named(model_type)
    if family is None or (family.marks and not (vouched or keys.written(*family.marks))):
        return None
    towers = towers_of(model_type, family, keys, aliases)
    main = next((tower for tower in towers if tower.stacks), towers[0])
    about_code = () if vouched else tuple(doubts_about_code(towers, own_class))
    code: Code = "known" if own_class or family.remote else "built-in"
    model = Model(tuple(_stacks(towers, "unseen" if about_code or vouched else code)))
    built_in = not (vouched or own_class or family.remote)
    problems = _remarks(towers, keys, built_in=built_in)
    about_keys = doubts_about_keys(towers, tabled=not (vouched or about_code or family.remote))
    doubts = (*(d for t in towers for d in t.doubts), *about_code, *about_keys)
    if own_class:  # To custom code, an activation's name may stand for a structure too.
        doubts = tuple(replace(doubt, assumed=True) for doubt in doubts)
    total = None if doubts or vouched else total_params(towers, model)
    reading = Reading(
        model,
        "transformers",
        main.model_type,
        document,
        total,
        class_defaults=_has_class_defaults(main),
        doubts=(*doubts, *_untied_head(main)) if total else doubts,
        problems=problems,
    )
    stated = reading.problems or provenance.states_a_fact(model)
    if not (stated or provenance.is_meant_for_transformers(document)):
        return None
    return reading


def _untied_head(main: BuiltConfig) -> Iterator[Doubt]:
    """T5's classes are built tied whatever the config says, but load Flan-T5's own head."""
    has_head = str(main.config.architecture).endswith("ForConditionalGeneration")
    untied = main.config.keys.raw("tie_word_embeddings") is False
    if has_head and untied and traits_of(main.model_type).shares_embeddings:
        what = "the total is of a newly built model, which ties its head; a checkpoint may add one"
        yield Doubt(what, "audit the checkpoint", assumed=False)


def _stacks(towers: Sequence[BuiltConfig], code: Code) -> Iterator[Stack]:
    """Yield the stacks under distinct names, with prediction layers last."""
    seen: Counter[str] = Counter()
    stacks = (
        with_heads(_routed(stack, tower, code), name, tower, custom=code != "built-in")
        for tower in towers
        for stack, name in zip(tower.stacks, tower.own_names, strict=True)
    )
    for stack in sorted(stacks, key=lambda stack: stack.kind == "mtp"):
        seen[stack.name] += 1
        suffix = seen[stack.name] if seen[stack.name] > 1 else ""
        yield replace(stack, name=f"{stack.name}{suffix}")


def _routed(stack: Stack, tower: BuiltConfig, code: Code) -> Stack:
    if all(block.role != "routed" for block in stack.blocks):
        return stack
    from glucli.configs.transformers.routers import with_routing

    route = partial(with_routing, model_type=tower.model_type, config=tower.config, code=code)
    return replace(stack, blocks=tuple(route(b) if b.role == "routed" else b for b in stack.blocks))


def _remarks(towers: Sequence[BuiltConfig], keys: Keys, *, built_in: bool) -> tuple[Problem, ...]:
    """Only of transformers' own code is it known which keys are read, and which values pass."""
    if not built_in:
        trusted = ("invalid-value",) if towers[0].family.remote else ()
        keys.problems[:] = [remark for remark in keys.problems if remark.rule in trusted]
    for tower in towers:
        if built_in or tower.family.remote:
            remarks.remark_on_rescaled_widths(tower)
        if built_in:
            remarks.remark_on_misspelt_keys(tower)
        # A nested config may hold only what differs from its defaults.
        if built_in and not tower.config.keys.path:
            remarks.remark_on_ignored_keys(tower)
            remarks.remark_on_defaulted_widths(tower)
    return tuple(keys.problems)


def _has_class_defaults(main: BuiltConfig) -> bool:
    if not (main.stacks and main.family.ffns):
        return False
    ffn, unit = main.family.ffns[0], main.stacks[0].blocks[0].unit
    bare = main.config.bare()
    try:
        own = (is_on(ffn.gated, bare), size_of(ffn.d_model, bare), size_of(ffn.d_ff, bare))
    except UnknownError:
        return False
    return own == (True, unit.d_model, unit.d_ff)

"""Start `glu size` from the user's own model."""

from functools import partial

from msgspec.structs import replace

from glucli.api.drafts import Draft, first_draft
from glucli.api.size_costs import Costing
from glucli.api.size_designs import lint_objections, solve, with_given
from glucli.api.size_shapes import GivenSizes, main_ffn
from glucli.api.size_starts import Sizing, Snippet, snippet
from glucli.configs.frameworks.registry import HOMES
from glucli.errors import InputError, UsageError
from glucli.ffn.choosing import Choice
from glucli.ffn.designing import Budget
from glucli.results.size import ModelDesign
from glucli.rules.subject import Subject
from glucli.settings.resolved import Settings
from glucli.wording import rounded

_ONLY_CONFIGS_CHANGE = (
    "glu can't change an expression, so it can't fit one to a budget or to other sizes; "
    "edit it, or put the sizes in a config under [tool.glu.builders]"
)


def start_from_config(
    subject: Subject,
    budget: Budget | None,
    given: GivenSizes,
    framework: str | None,
    settings: Settings,
    rest: int | None,
) -> Sizing:
    current = first_draft(subject, rest)
    if rest and (total := current.reading.total_params):
        raise UsageError(f"{subject.name} has a known total, {rounded(total)}: drop --rest")
    origin = (subject.declared or current.reading).origin
    constraints, drafts, obstacles = subject.constraints, [], []
    if budget or given.sets_a_size():
        drafts = [with_given(_editable(current, same_depth=not given.layers), given)]
    if budget:
        solution = solve(drafts[0], budget, given, constraints, settings)
        drafts, obstacles = solution.drafts, solution.obstacles
    elif drafts:
        obstacles = lint_objections(drafts[0], settings)
    best = drafts[0] if drafts else current
    reading, d_ff = best.reading, main_ffn(best.model).d_ff
    cautions = [f"{doubt.what}: {doubt.how_to_know}" for doubt in reading.doubts]
    if best.rest is not None and not rest:
        cautions.append("the totals take all but the FFNs and routers to stay as in the weights")
    if not drafts:
        cautions += lint_objections(current, settings)
    return Sizing(
        best.model,
        constraints,
        Choice(d_ff, d_ff, [], cautions, []),
        given=not budget,
        pasted=Snippet(origin, best.lines()),
        framework=origin if origin in HOMES else framework or "transformers",
        ported=snippet(framework, best.model, True) if framework and framework != origin else None,
        draft=best,
        total=best.counts[0] if best.counts else None,
        dtype=reading.dtype,
        budget=budget,
        designs=[partial(_design, draft) for draft in (current, *drafts)],
        obstacles=obstacles,
    )


def _editable(draft: Draft, *, same_depth: bool) -> Draft:
    """A design has no weights yet, so it starts from the config alone."""
    subject = draft.subject
    if draft.reading.origin == "built" and not subject.with_config:
        raise InputError(subject.name, _ONLY_CONFIGS_CHANGE)
    if not (subject.declared and subject.declared.document and subject.with_config):
        raise InputError(subject.name, "has no config to change; name the model's config")
    config = first_draft(subject.with_config(subject.declared.document), draft.rest)
    if (
        config.counts is None
        and draft.counts
        and same_depth
        and config.model.params == draft.model.params
    ):
        return replace(config, rest=draft.counts[0] - draft.ffns_and_routers)
    return config


def _design(draft: Draft, costing: Costing) -> ModelDesign:
    main, (total, active) = main_ffn(draft.model), draft.counts or (None, None)
    return ModelDesign(
        changes=draft.named_changes(),
        config_lines=draft.lines(),
        d_ff=main.d_ff,
        experts=main.block.per_layer if main.routed else None,
        top_k=main.block.top_k if main.routed else None,
        active_width=main.active_width,
        ffn_params=draft.model.params or 0,
        total_params=total,
        active_params=active,
        per_device=costing.fullest(draft.model)[1],
        config_sections=draft.sections(),
    )

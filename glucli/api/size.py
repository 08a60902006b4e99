"""Work out a width and what it costs, from a model's width or from the user's own config."""

from collections.abc import Sequence
from os import PathLike, fspath
from os.path import exists

from msgspec.structs import replace

from glucli.api.size_costs import Costing, at_4d, of_equal_compute
from glucli.api.size_shapes import GivenSizes, main_ffn
from glucli.api.size_starts import Sizing, start_from_width
from glucli.configs.frameworks.registry import HOMES
from glucli.errors import UsageError, choose, refuse_beside, refuse_without, require_between
from glucli.ffn.designing import Budget
from glucli.ffn.devices import HARDWARE
from glucli.ffn.dtypes import SPELLINGS
from glucli.ffn.memory import HABITS, OPTIMIZERS, Habits, Parallelism, Setup, TrainingStep
from glucli.ffn.released import released_with
from glucli.ffn.sizing import drift
from glucli.ffn.targets import make_targets, require_grouped
from glucli.ffn.variants import variant_named
from glucli.limits import MAX_LAYERS, MAX_WIDTH
from glucli.progress import Progress, silent
from glucli.reading.reading import Reading
from glucli.results.size import Alternative, Ported, Size
from glucli.settings.discovery import Discovery
from glucli.settings.resolved import Flags
from glucli.sources.names import settings_path
from glucli.wording import amount_written, listed

_TOKENS = 4096


def size(
    d: int | None = None,
    *,
    source: str | PathLike[str] | None = None,
    build: bool = False,
    verbose: bool = False,
    total: int | float | str | None = None,
    active: int | float | str | None = None,
    rest: int | float | str | None = None,
    match: str | Sequence[str] | None = None,
    variant: str | None = None,
    d_ff: int | None = None,
    multiple_of: int | None = None,
    framework: str | None = None,
    layers: int | None = None,
    bias: bool = False,
    experts: int | None = None,
    top_k: int | None = None,
    shared_experts: int | None = None,
    dense_layers: int | None = None,
    dtype: str | None = None,
    tokens: int | None = None,
    optimizer: str | None = None,
    gpus: int | None = None,
    pp: int | None = None,
    zero: int | None = None,
    kernel: str | None = None,
    recompute: bool | None = None,
    device: str | None = None,
    bandwidth: float | None = None,
    tp: int | Sequence[int] | None = None,
    ep: int | Sequence[int] | None = None,
    quant: str | Sequence[str] | None = None,
    group_size: int | None = None,
    engine: str | None = None,
    isolated: bool = False,
    progress: Progress = silent,
) -> Size:
    """Size the FFN of a model `d` wide, or that of `source`: any name that `audit` takes.

    With `source`, `total` and `active` are budgets such as "1.5B", and `d_ff`, `layers`, `experts`
    and `top_k` change the config. Deployment targets in settings apply, as they would to `lint`.
    `rest` counts the parameters outside the FFNs and routers, where `source` gives no total.
    `pp`, `zero`, `recompute`, `tokens` and `optimizer` default to what a trainer's file sets.
    `build` runs the source's code, as in `audit`.
    """
    require_between(1, MAX_WIDTH, d=d, tokens=tokens, gpus=gpus)
    require_between(1, MAX_LAYERS, pp=pp)
    require_between(0, 3, zero=zero)
    require_between(0.001, 1e9, bandwidth=bandwidth)
    given = GivenSizes(d_ff, multiple_of, layers, experts, top_k, shared_experts, dense_layers)
    budget = _budget(total, active)
    lists = [match] if isinstance(match, str) else match or ()
    arms = dict.fromkeys(variant_named(name) for names in lists for name in names.split(","))
    if multiple_of and not arms and (d_ff or (source is not None and not budget)):
        raise UsageError("--multiple-of has no width to round: that is given; drop one of them")
    refuse_without("--gpus, the devices to shard over", gpus, zero=zero or None)
    refuse_without("--build, whose output it shows", build, verbose=verbose)
    trainer = choose("framework", framework, {n: n for n in sorted(HOMES)}) if framework else None
    flags = Flags(targets=make_targets(tp, ep, quant, group_size, engine))
    settings = Discovery(flags, isolated=isolated).for_path(settings_path(fspath(source or ".")))
    if source is None:
        if d is None or budget or rest:
            wanted = "--total, --active and --rest need" if budget or rest else "give --d 4096, or"
            raise UsageError(f"{wanted} a config to start from, as in glu size config.json")
        refuse_beside("--d, which names no code", build=build)
        refuse_without("--experts to deal out", experts, ep=ep)
        start = start_from_width(
            d, variant_named(variant or "swiglu"), bias, given, trainer, settings
        )
    else:
        from glucli.api.opening import open_model
        from glucli.api.size_config import start_from_config

        _refuse_beside_config(d=d, variant=variant, bias=bias)
        name = fspath(source)
        if name.isdecimal() and not exists(name):
            raise UsageError(f"{name} is no file; for a model of that width, write --d {name}")
        subject = open_model(name, settings, build=build, verbose=verbose, progress=progress)
        start = start_from_config(subject, budget, given, trainer, settings, _amount("rest", rest))
        refuse_without("a config with experts", main_ffn(start.model).routed, ep=ep)

    if group_size is not None:
        require_grouped(start.constraints.targets)
    defaults = next(filter(HABITS.__contains__, (trainer, start.constraints.engine)), None)
    habits = HABITS.get(defaults or "", Habits())
    hardware = choose("device", device, HARDWARE) if device is not None else None
    asks_memory = gpus or pp or kernel or hardware or (zero, recompute) != (None, None)
    setup, unsettled = Setup(pp, zero, recompute, tokens, optimizer), dict[str, str]()
    if asks_memory and start.draft:
        setup, unsettled = _with_own_setup(setup, start.draft.reading, gpus)
    step = TrainingStep(
        choose("dtype", (dtype or start.dtype or "bfloat16").removeprefix("torch."), SPELLINGS),
        setup.tokens or _TOKENS,
        choose("optimizer", setup.optimizer or "adamw", {name: name for name in OPTIMIZERS}),
        choose("kernel", kernel, {"eager": False, "fused": True}) if kernel else habits.fused,
        bool(setup.recompute),
        habits,
    )
    costing = Costing(
        step,
        _parallelisms(start, habits, gpus, setup),
        start.constraints.targets,
        bandwidth or (hardware.bandwidth if hardware else None),
    )
    result = _report(start, costing)
    if asks_memory:
        result.memory = costing.memory(start.model, start.total, hardware, defaults, unsettled)
        result.memory.assumed = start.draft is not None and not start.draft.reading.certain
        result.cautions += [_caution(unsettled)] if unsettled else []
    if arms:
        from glucli.api.size_matches import match_for

        result.matches = [match_for(start, arm, multiple_of or 1) for arm in arms]
    return result


def _with_own_setup(
    flags: Setup, reading: Reading, gpus: int | None
) -> tuple[Setup, dict[str, str]]:
    """Fill the flags in from a trainer's file, and return what both leave open."""
    from glucli.configs.frameworks.training import setup_in

    if not (stated := reading.document and setup_in(reading.document, reading.origin)):
        return flags, {}
    setup = flags.over(stated[0])
    unsettled = {name: key for name, key in stated[1].items() if getattr(flags, name, None) is None}
    return setup, unsettled | ({"gpus": "the launcher"} if setup.zero and not gpus else {})


def _caution(unsettled: dict[str, str]) -> str:
    named = (
        f"what {key} saves" if field == "other" else f"--{field} ({key})"
        for field, key in unsettled.items()
    )
    return f"memory may differ, as the file doesn't settle {listed(named)}"


def _budget(total: float | str | None, active: float | str | None) -> Budget | None:
    budget = Budget(_amount("total", total), _amount("active", active))
    if budget.total and budget.active and budget.active >= budget.total:
        raise UsageError("--active must be less than --total")
    return None if budget == Budget() else budget


def _amount(flag: str, given: float | str | None) -> int | None:
    if given is None:
        return None
    count = amount_written(str(given)[:40]) or 0
    if not 1000 <= count <= 10**18:
        raise UsageError(f"--{flag} takes a count of parameters such as 1.5B, not {given!r}")
    return count


def _refuse_beside_config(**flags: object) -> None:
    if given := next((name for name, value in flags.items() if value), None):
        other = "; --match compares variants" if given == "variant" else ""
        raise UsageError(f"--{given} describes a model from nothing, so give no config{other}")


def _parallelisms(
    start: Sizing, habits: Habits, gpus: int | None, setup: Setup
) -> tuple[Parallelism, ...]:
    targets = start.constraints.targets
    if not main_ffn(start.model).routed:
        targets = tuple(replace(target, ep=None, expert_tp=None) for target in targets)
    return tuple(dict.fromkeys(Parallelism.of(each, habits, gpus, setup) for each in targets))


def _report(start: Sizing, costing: Costing) -> Size:
    model, choice, main = start.model, start.choice, main_ffn(start.model)
    unit, d_model, gated = main.block.unit, main.d_model, bool(main.block.unit.gated)
    running = main.active_width // main.d_ff
    chosen, (parallelism, held) = costing.option(model), costing.fullest(model)
    designs = [design(costing) for design in start.designs]
    return Size(
        variant=chosen.variant,
        d_model=d_model,
        d_ff=main.d_ff,
        params=chosen.params,
        given=start.given,
        parity=drift(d_model, main.active_width, gated),
        derivation=choice.derivation,
        released=released_with(unit),
        cautions=choice.cautions,
        alternatives=[
            Alternative(n, drift(d_model, running * n, gated), n & -n) for n in choice.alternatives
        ],
        recommended=choice.recommended,
        chosen=chosen,
        baseline=costing.option(at_4d(model, plain=True)),
        gated_at_4d=costing.option(at_4d(model, plain=False))
        if gated and not main.routed
        else None,
        equal_compute=costing.option(of_equal_compute(model)) if main.routed else None,
        layers=len(main.stack.layers),
        experts=main.block.per_layer if main.routed else None,
        top_k=main.block.top_k,
        shared_width=main.shared_width,
        dense_layers=main.dense_layers,
        bias=bool(unit.biases),
        dtype=costing.step.dtype,
        tokens=costing.step.tokens,
        optimizer=costing.step.optimizer,
        bandwidth=costing.bandwidth,
        target=costing.targets[0],
        targets=list(costing.targets),
        engine=start.constraints.engine,
        per_device=held,
        parallelism=parallelism,
        framework=start.pasted.title,
        config_lines=start.pasted.lines,
        config_note=start.pasted.note,
        ported=Ported(ported.title, ported.lines, ported.refusal or ported.note)
        if (ported := start.ported)
        else None,
        source=start.draft.subject.name if start.draft else None,
        current=designs[0] if designs else None,
        designs=designs[1:],
        budget=start.budget,
        obstacles=list(start.obstacles),
    )

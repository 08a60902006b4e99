"""Work out a width and what it costs."""

from collections.abc import Sequence
from typing import cast

from msgspec import Struct

from glucli.configs.frameworks.registry import framework_named, unusual_roundings
from glucli.errors import UsageError, choose, require_between
from glucli.ffn import costs
from glucli.ffn.choosing import choose_width, examine_width
from glucli.ffn.deployment import WidthRules
from glucli.ffn.devices import BANDWIDTHS
from glucli.ffn.dtypes import SPELLINGS, bytes_of
from glucli.ffn.engines import DEFAULT_ENGINE
from glucli.ffn.model import ALL_BIASES, NO_BIASES, Unit
from glucli.ffn.released import released_with
from glucli.ffn.sizing import LLAMA_ROUNDING, drift
from glucli.ffn.targets import make_targets
from glucli.ffn.variants import VARIANTS, Variant, variant_named
from glucli.limits import MAX_EXPERTS, MAX_LAYERS, MAX_WIDTH
from glucli.results.size import Alternative, Option, Size, Training
from glucli.settings.discovery import Discovery
from glucli.settings.resolved import Flags


class _Setup(Struct, frozen=True):
    """What the compared networks have in common."""

    d_model: int
    bias: bool
    stored_units: int
    running_units: int
    dtype: str
    tokens: int
    optimizer: str
    bandwidth: float | None

    def unit(self, variant: Variant, d_ff: int) -> Unit:
        biases = ALL_BIASES if self.bias else NO_BIASES
        return Unit(variant.gated, variant.activation, self.d_model, d_ff, biases)

    def option(self, variant: Variant, d_ff: int) -> Option:
        unit, plain = self.unit(variant, d_ff), self.unit(VARIANTS["gelu"], 4 * self.d_model)
        figures = unit.params, plain.params, costs.forward_flops(unit), costs.saved_values(unit)
        each, plain_params, flops, saved = cast("tuple[int, ...]", figures)  # No fact is unknown.
        params, active = each * self.stored_units, each * self.running_units
        memory = (
            bytes_of(params, self.dtype),
            bytes_of(params, costs.compute_dtype(self.dtype)),
            costs.optimizer_bytes(params, self.dtype, self.optimizer),
            bytes_of(saved * self.tokens * self.running_units, costs.compute_dtype(self.dtype)),
        )
        read = bytes_of(active, self.dtype)
        return Option(
            variant=variant.name,
            title=variant.title,
            matrices=variant.matrices,
            d_ff=d_ff,
            params=params,
            active_params=active,
            bytes=memory[0],
            flops=flops * self.running_units,
            change=each / plain_params - 1,
            training=Training(*memory, total=sum(memory)),
            decode_seconds=costs.decode_seconds(read, self.bandwidth) if self.bandwidth else None,
        )


def size(
    d: int,
    *,
    variant: str = "swiglu",
    d_ff: int | None = None,
    multiple_of: int | None = None,
    framework: str | None = None,
    layers: int = 1,
    bias: bool = False,
    experts: int | None = None,
    top_k: int | None = None,
    dtype: str = "bfloat16",
    tokens: int = 4096,
    optimizer: str = "adamw",
    device: str | None = None,
    bandwidth: float | None = None,
    tp: int | Sequence[int] | None = None,
    ep: int | Sequence[int] | None = None,
    quant: str | Sequence[str] | None = None,
    group_size: int | None = None,
    isolated: bool = False,
) -> Size:
    """Return the FFN width for a model width `d`, or with `d_ff` say what that width is.

    A deployment target in the current folder's settings applies, as it would to `lint`.
    """
    require_between(1, MAX_WIDTH, d=d, d_ff=d_ff, multiple_of=multiple_of, tokens=tokens)
    require_between(1, MAX_LAYERS, layers=layers)
    require_between(0.001, 1e9, bandwidth=bandwidth)
    flags = Flags(targets=make_targets(tp, ep, quant, group_size))
    kind = variant_named(variant)
    targets = Discovery(flags, isolated=isolated).for_path(".").targets
    target, *others = targets.combinations()
    if others:
        raise UsageError("size takes one deployment target: give one --tp, --ep and --quant")
    top_k = _checked_routing(experts, top_k, target.ep)
    named = None if device is None else choose("device", device, BANDWIDTHS)
    setup = _Setup(
        d,
        bias,
        stored_units=layers * (experts or 1),
        running_units=layers * (top_k or 1),
        dtype=choose("dtype", dtype.removeprefix("torch."), SPELLINGS),
        tokens=tokens,
        optimizer=choose("optimizer", optimizer, {name: name for name in costs.OPTIMIZER_STATES}),
        bandwidth=bandwidth or named,
    )
    writer = framework_named(framework or "transformers")
    rounding = writer.rounding if framework else LLAMA_ROUNDING
    fit = WidthRules(d, (experts or 1) > 1, target, targets.engine or DEFAULT_ENGINE)
    if d_ff:
        choice = examine_width(fit, kind.gated, d_ff, unusual_roundings())
    else:
        choice = choose_width(fit, kind.gated, rounding, multiple_of)
    try:
        lines = writer.lines(setup.unit(kind, choice.recommended), layers, experts, top_k)
    except UsageError as limit:  # The figures stand even where no config can express them.
        lines = []
        if framework:
            choice.cautions.append(str(limit))
    chosen = setup.option(kind, choice.d_ff)
    return Size(
        variant=kind.name,
        d_model=d,
        d_ff=choice.d_ff,
        params=chosen.params,
        given=d_ff is not None,
        parity=drift(d, choice.d_ff, kind.gated),
        derivation=choice.derivation,
        released=released_with(setup.unit(kind, choice.d_ff)),
        cautions=choice.cautions,
        alternatives=[Alternative(n, drift(d, n, kind.gated), n & -n) for n in choice.alternatives],
        recommended=choice.recommended,
        chosen=chosen,
        baseline=setup.option(VARIANTS["gelu"] if kind.gated else kind, 4 * d),
        gated_at_4d=setup.option(kind, 4 * d) if kind.gated else None,
        layers=layers,
        experts=experts,
        top_k=top_k,
        bias=bias,
        dtype=setup.dtype,
        tokens=tokens,
        optimizer=setup.optimizer,
        bandwidth=setup.bandwidth,
        target=target,
        framework=writer.rounding.title,
        config_lines=lines,
    )


def _checked_routing(experts: int | None, top_k: int | None, ep: int | None) -> int | None:
    """Return top-k, which is 2 unless given."""
    if experts is None:
        if top_k is not None:
            raise UsageError("--top-k needs --experts")
        return None
    require_between(1, MAX_EXPERTS, experts=experts)
    require_between(1, experts, top_k=top_k)
    if experts % (ep or 1):
        raise UsageError(f"--ep {ep} does not divide {experts} experts")
    return top_k or min(2, experts)

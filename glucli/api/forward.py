"""Run one FFN, and set what is measured against what `size` predicts."""

from os import PathLike
from pathlib import Path
from typing import Any

from msgspec import structs

from glucli.api.forward_origin import ChosenUnit, from_numbers, from_source, overridden
from glucli.errors import (
    InputError,
    UsageError,
    choose,
    needs_extra,
    refuse_beside,
    refuse_without,
    require_between,
)
from glucli.ffn.activations import SPELLINGS
from glucli.ffn.model import Unit
from glucli.limits import MAX_EXPERTS, MAX_LAYERS, MAX_WIDTH
from glucli.progress import Progress, silent
from glucli.results.forward import Forward, Step
from glucli.sources.output import write_whole

DEFAULT_TOKENS = 16


def forward(
    source: str | PathLike[str] | None = None,
    *,
    build: bool = False,
    verbose: bool = False,
    d: int | None = None,
    d_ff: int | None = None,
    variant: str | None = None,
    activation: str | None = None,
    bias: bool = False,
    stack: str | None = None,
    layer: int | None = None,
    role: str | None = None,
    expert: int | None = None,
    beta: float | None = None,
    learn_beta: bool = False,
    layers: int | None = None,
    gate_bias: float | None = None,
    init_scale: float | None = None,
    tokens: int | None = None,
    input: str | PathLike[str] | None = None,  # noqa: A002
    expect: str | PathLike[str] | None = None,
    output: str | PathLike[str] | None = None,
    backward: bool = False,
    device: str = "auto",
    dtype: str = "float32",
    seed: int | None = None,
    progress: Progress = silent,
) -> Forward:
    """Run an FFN built from `d` or a config, or one real unit of a checkpoint.

    The arguments are the flags of `glu forward`. A disagreement is in the result, not raised.
    """
    require_between(1, MAX_WIDTH, d=d, d_ff=d_ff, tokens=tokens)
    require_between(1, MAX_LAYERS, layers=layers)
    require_between(0, MAX_EXPERTS, layer=layer, expert=expert)
    require_between(-1000, 1000, beta=beta, gate_bias=gate_bias)
    require_between(0, 1000, init_scale=init_scale)
    require_between(0, 2**63 - 1, seed=seed)
    refuse_without("--build, whose output it shows", build, verbose=verbose)
    if input is not None:
        refuse_beside("--input, which sets the tokens", tokens=tokens)
    if source is not None:
        refuse_beside("a SOURCE, which sets the shape", d=d, d_ff=d_ff, bias=bias)
        from glucli.api.opening import open_named

        subject = open_named(source, build=build, verbose=verbose, progress=progress)
        chosen = from_source(subject, stack, layer, role, expert)
    elif d is not None:
        refuse_beside(
            "--d, which builds one FFN", stack=stack, layer=layer, role=role, expert=expert
        )
        refuse_beside("--d, which names no code", build=build)
        chosen = ChosenUnit(from_numbers(d, d_ff, variant or "swiglu", bias))
    else:
        raise UsageError("give a config or a checkpoint, or a width: glu forward --d 1024")
    fresh: dict[str, Any] = {"beta": beta, "learn_beta": learn_beta, "layers": layers}
    fresh |= {"gate_bias": gate_bias, "init_scale": init_scale}
    if chosen.stored:
        refuse_beside("trained weights; give the config file for fresh ones", **fresh)
        if input is not None:
            refuse_beside("trained weights and --input, as nothing is random", seed=seed)
    if expect is not None and not (input and chosen.stored):
        raise UsageError("--expect needs a checkpoint, and the --input that gave that output")

    with needs_extra("torch"):
        from glucli.runtime import forward as runtime
        from glucli.runtime.devices import dtype_name, pick_device, pick_dtype
        from glucli.runtime.networks import FreshWeights, TrainedWeights
        from glucli.runtime.token_files import read_tokens

    chosen = overridden(chosen, variant, activation and choose("activation", activation, SPELLINGS))
    start = FreshWeights(**{name: value for name, value in fresh.items() if value is not None})
    unit = _as_started(chosen.unit, beta is not None or learn_beta, gate_bias is not None)
    if unit.gated is None or not (unit.activation and unit.d_model and unit.d_ff):
        raise InputError(source, _what_is_unknown(unit))

    x = read_tokens(Path(input), "x", unit.d_model) if input else None
    on, gelu_new = pick_device(device), chosen.gelu_new or activation == "gelu_new"
    job = runtime.ForwardJob(
        unit=unit,
        weights=TrainedWeights(*chosen.stored, gelu_new) if chosen.stored else start,
        tokens=(tokens or DEFAULT_TOKENS) if x is None else len(x),
        x=x,
        backward=backward,
        device=on,
        dtype=pick_dtype(dtype, on),
        seed=seed or 0,
    )
    y, measured, steps = runtime.run(job, progress)
    expected = None
    if input and expect is not None:
        from glucli.api.forward_expect import compare_with

        expected = compare_with(Path(expect), Path(input), chosen, job, progress)
    if output is not None:
        write_whole(
            Path(output), runtime.serialized(y), [*chosen.files, *filter(None, [input, expect])]
        )

    declared = structs.replace(chosen.declared or unit, activation=unit.activation)
    predicted = runtime.predict(declared, job)
    agrees, ruined = runtime.agrees(predicted, measured), chosen.stored and not y.isfinite().all()
    return Forward(
        source=None if source is None else str(source),
        place=chosen.place,
        weights="stored" if chosen.stored else "fresh",
        variant=unit.variant.name if unit.variant else None,
        title=unit.title,
        gated=unit.gated,
        activation=unit.activation_label or unit.activation,
        d_model=unit.d_model,
        d_ff=unit.d_ff,
        tokens=job.tokens,
        device=str(on),
        dtype=dtype_name(job.dtype),
        steps=steps,
        predicted=predicted,
        measured=measured,
        agrees=agrees,
        certain=not chosen.caveats,
        caveats=list(chosen.caveats),
        notes=[*chosen.notes, *_overflow(steps, dtype_name(job.dtype))],
        output=None if output is None else str(output),
        expected=expected,
        failed=bool(not agrees or ruined or (expected and not expected.matches)),
    )


def _as_started(unit: Unit, has_beta: bool, has_gate_bias: bool) -> Unit:
    """Count what the options for fresh weights add: a scaled sigmoid, a gate's bias."""
    if has_beta and unit.activation == "silu":
        unit = structs.replace(unit, activation="swish_beta")
    return structs.replace(unit, biases=unit.biases | {"gate"}) if has_gate_bias else unit


def _what_is_unknown(unit: Unit) -> str:
    if not (unit.d_model and unit.d_ff):
        return "the FFN's widths are unknown; glu audit says why, and --d and --d-ff set them"
    unknown = "whether the FFN is gated" if unit.gated is None else "the FFN's activation"
    example = "gelu" if unit.gated is False else "swiglu"
    return f"nothing here tells {unknown}; say which it is, such as --variant {example}"


def _overflow(steps: list[Step], dtype: str) -> list[str]:
    broken = [step.formula for step in steps if step.variance is None]
    return [f"In {dtype}, NaN or infinity first appears in {broken[0]}."] if broken else []

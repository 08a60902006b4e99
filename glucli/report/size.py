"""A width, how it follows and what it costs, in one screen."""

from collections.abc import Callable, Iterator
from functools import partial

from rich.console import RenderableType
from rich.table import Table

from glucli.report.size_memory import memory_bars, memory_verdict, spread_over
from glucli.report.size_plans import cautioned, design_table, design_verdict, match_arms, pasted
from glucli.report.styles import ACCENT, QUIET, Styled
from glucli.report.terminal import add_row, heading, indented, line, table
from glucli.results.size import Option, Size, Training
from glucli.wording import byte_size, change, duration, flops, listed, plural, ratio

_Row = tuple[Styled, Callable[[Option], str]]


def size_screen(size: Size) -> Iterator[RenderableType]:
    yield from design_verdict(size) if size.source else _width_verdict(size)
    if size.matches:
        arms = (f"{match.title} at {match.d_ff}" for match in size.matches)
        yield indented(line(f"compare it with {listed(arms)}"))
    yield from memory_verdict(size)
    yield from cautioned(size.cautions)
    if size.alternatives:
        yield heading("Other widths that work")
        for other in size.alternatives:
            detail = f"  {change(other.parity)} on parity, a multiple of {other.multiple_of}"
            yield indented(line((str(other.d_ff), "bold"), detail))
    if size.designs:
        yield from design_table(size)
    yield line()
    yield indented(_costs(size))
    yield from memory_bars(size)
    if size.ported:
        yield heading(f"The same FFNs for {size.ported.framework}")
        yield from pasted(size.ported.config_lines)
        if size.ported.note:
            yield indented(line((size.ported.note, QUIET)))
    if size.config_lines and not size.source:
        other_width = "" if size.recommended == size.d_ff else f" with d_ff {size.recommended}"
        yield heading(f"For {size.framework}{other_width}", "--framework chooses another")
        yield from pasted(size.config_lines)
        if size.config_note:
            yield indented(line((size.config_note, QUIET)))
    if size.matches:
        yield from match_arms(size)


def _width_verdict(size: Size) -> Iterator[RenderableType]:
    standing = f"{change(size.parity)} on parity" if size.parity else "at parity"
    yield line(
        (f"{size.chosen.title} at d_model {size.d_model}: d_ff = {size.d_ff}", ACCENT),
        f"  ({ratio(size.d_ff, size.d_model)}, {'active ' * bool(size.experts)}{standing})",
    )
    for step in size.derivation or ["no common rule produces this width"]:
        yield indented(line(f"rule: {step}" if size.given and size.derivation else step))
    if size.released:
        yield indented(line(f"used by {listed(size.released)}"))


def _columns(size: Size) -> dict[str, Option]:
    if size.equal_compute:
        shared = " + shared" * bool(size.shared_width)
        mixture = f"top {size.top_k} of {size.experts}{shared}"
        return {"dense, equal compute": size.equal_compute, mixture: size.chosen}
    if size.source:
        return {size.chosen.title: size.chosen}
    columns = {f"plain {size.baseline.title}": size.baseline}
    if size.chosen != size.baseline:
        columns[size.chosen.title] = size.chosen
    if size.gated_at_4d not in (None, size.chosen):
        columns[f"{size.chosen.title} at 4d"] = size.gated_at_4d
    return columns


def _costs(size: Size) -> Table:
    columns, scope = _columns(size), plural(size.layers, "layer")
    if size.source:
        scope = "FFNs of design 1" if size.budget else "FFNs"
    elif size.dense_layers:
        scope += f", {size.dense_layers} dense"
    grid = table(scope + ", biases" * size.bias, *columns)
    for label, write in _rows(size):
        cells = ((write(o), "bold" if o is size.chosen else "") for o in columns.values())
        add_row(grid, label, *cells)
    return grid


def _rows(size: Size) -> Iterator[_Row]:
    yield "matrices", lambda o: f"{o.matrices} of {size.d_model}×{o.d_ff}"
    yield "parameters", lambda o: f"{o.params:,}"
    if size.experts:
        yield ("  active", QUIET), lambda o: f"{o.active_params:,}"
    elif size.chosen != size.baseline:
        yield ("  against plain", QUIET), lambda o: "" if o is size.baseline else change(o.change)
    schemes = [each.quant for each in size.chosen.quantized]
    yield f"bytes in {(*schemes, size.dtype)[0]}", lambda o: byte_size(o.bytes)
    for number, quant in enumerate(schemes[1:], 1):
        yield (f"  in {quant}", QUIET), partial(_quantized_bytes, number)
    yield "forward, a token", lambda o: flops(o.flops)
    if size.bandwidth:
        decoding = f"decoding at {size.bandwidth:g} GB/s"
        yield decoding, lambda o: f"≥ {duration(o.decode_seconds or 0)}"
        for number, quant in enumerate(schemes[1:], 1):
            yield (f"  in {quant}", QUIET), partial(_quantized_floor, number)
    if not size.memory:
        yield from _training_rows(size)


def _quantized_bytes(number: int, option: Option) -> str:
    return byte_size(option.quantized[number].bytes)


def _quantized_floor(number: int, option: Option) -> str:
    return f"≥ {duration(option.quantized[number].decode_seconds or 0)}"


def _training_rows(size: Size) -> Iterator[_Row]:
    def held(option: Option) -> Training:
        return option.per_device or option.training

    def saved(option: Option) -> str:
        return "unknown" if (values := held(option).activations) is None else byte_size(values)

    split = spread_over(size.parallelism)
    yield f"training, {split or 'with weights'}", lambda o: byte_size(held(o).total)
    if split or size.chosen.quantized:
        yield (f"  {size.dtype} weights", QUIET), lambda o: byte_size(held(o).weights)
    yield ("  gradients", QUIET), lambda o: byte_size(held(o).gradients)
    yield (f"  {size.optimizer} state", QUIET), lambda o: byte_size(held(o).optimizer)
    yield (f"  saved for {plural(size.tokens, 'token')}", QUIET), saved

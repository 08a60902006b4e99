"""A width, how it follows and what it costs, in one screen."""

from collections.abc import Callable, Iterator

from rich.console import RenderableType
from rich.table import Table

from glucli.report.styles import ACCENT, CAUTION, GOOD, QUIET, Styled
from glucli.report.terminal import add_row, heading, indented, line, table
from glucli.results.size import Option, Size
from glucli.wording import byte_size, change, duration, flops, listed, plural, ratio

_Row = tuple[Styled, Callable[[Option], str]]


def size_screen(size: Size) -> Iterator[RenderableType]:
    standing = f"{change(size.parity)} on parity" if size.parity else "at parity"
    yield line(
        (f"{size.chosen.title} at d_model {size.d_model}: d_ff = {size.d_ff}", ACCENT),
        f"  ({ratio(size.d_ff, size.d_model)}, {standing})",
    )
    for step in size.derivation or ["no common rule produces this width"]:
        yield indented(line(f"rule: {step}" if size.given and size.derivation else step))
    if size.released:
        yield indented(line(f"used by {listed(size.released)}"))
    for caution in size.cautions:
        yield indented(line(("caution: ", f"bold {CAUTION}"), caution))
    if size.alternatives:
        yield heading("Other widths that work")
        for other in size.alternatives:
            detail = f"  {change(other.parity)} on parity, a multiple of {other.multiple_of}"
            yield indented(line((str(other.d_ff), "bold"), detail))
    yield line()
    yield indented(_costs(size))
    if size.config_lines:
        other_width = "" if size.recommended == size.d_ff else f" with d_ff {size.recommended}"
        yield heading(f"For {size.framework}{other_width}", "--framework chooses another")
        yield from (line((f"  {text}", GOOD)) for text in size.config_lines)


def _costs(size: Size) -> Table:
    columns = {f"plain {size.baseline.title}": size.baseline}
    if size.chosen != size.baseline:
        columns[size.chosen.title] = size.chosen
    if size.gated_at_4d not in (None, size.chosen):
        columns[f"{size.chosen.title} at 4d"] = size.gated_at_4d
    scope = plural(size.layers, "layer")
    if size.experts:
        scope += f", top {size.top_k} of {size.experts}"
    grid = table(scope + ", biases" * size.bias, *columns)
    for label, write in _rows(size):
        cells = ((write(o), "bold" if o is size.chosen else "") for o in columns.values())
        add_row(grid, label, *cells)
    return grid


def _rows(size: Size) -> Iterator[_Row]:
    yield "matrices", lambda o: f"{o.matrices} of {size.d_model}×{o.d_ff}"
    yield "parameters", lambda o: f"{o.params:,}"
    if size.chosen != size.baseline:
        yield ("  against plain", QUIET), lambda o: "" if o is size.baseline else change(o.change)
    if size.experts:
        yield ("  active", QUIET), lambda o: f"{o.active_params:,}"
    yield f"bytes in {size.dtype}", lambda o: byte_size(o.bytes)
    yield "forward, a token", lambda o: flops(o.flops)
    if size.bandwidth:
        decoding = f"decoding at {size.bandwidth:g} GB/s"
        yield decoding, lambda o: f"≥ {duration(o.decode_seconds or 0)}"
    yield "training, with weights", lambda o: byte_size(o.training.total)
    yield ("  gradients", QUIET), lambda o: byte_size(o.training.gradients)
    yield (f"  {size.optimizer} state", QUIET), lambda o: byte_size(o.training.optimizer)
    saved = f"  saved for {plural(size.tokens, 'token')}"
    yield (saved, QUIET), lambda o: byte_size(o.training.activations)

"""The screen of `glu pad`."""

from collections.abc import Iterator

from rich.console import RenderableType

from glucli.report.diagnostics import diagnostic
from glucli.report.findings import sifted
from glucli.report.styles import ACCENT, CAUTION, GOOD
from glucli.report.terminal import add_row, facts, indented, line, table
from glucli.results.pad import Pad
from glucli.wording import byte_size, change, listed, ranges, rounded


def pad_screen(result: Pad) -> Iterator[RenderableType]:
    rest = ("; other findings remain", CAUTION) if result.failed else ""
    if result.output is None:
        yield line(("No FFN needs padding, so nothing was written", ACCENT), rest)
    else:
        yield line(
            (f"Wrote {result.output}", ACCENT), ": ", ("its FFNs compute the same", GOOD), rest
        )
        grid = table("", "layers", "d_ff", "padded to", left=2)
        for each in result.widened:
            add_row(
                grid,
                f"{each.stack} {each.role}",
                ranges(each.layers),
                str(each.before),
                str(each.after),
            )
        yield from ("", indented(grid), "", indented(facts(*_gains(result))))
    shown, _ = sifted(result.findings, verbose=False, failed=result.failed)
    for finding in shown:
        yield from ("", diagnostic(finding))


def _gains(result: Pad) -> Iterator[tuple[str, str]]:
    before, after = result.params_before, result.params_after
    yield "FFN parameters", f"{rounded(before)} → {rounded(after)} ({change(after / before - 1)})"
    for size in result.sizes:
        step = f"{byte_size(size.before)} → {byte_size(size.after)}"
        yield f"FFNs in {size.quant}", f"{step} ({change(size.after / size.before - 1)})"
    yield from (("Mended", message) for message in result.mended)
    if result.left_out:
        yield "Left out", f"{listed(result.left_out)}, for the old width"

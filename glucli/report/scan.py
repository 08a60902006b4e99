"""The part of an audit that `--deep` adds."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from glucli.ffn.model import Matrix
from glucli.report.markdown import escape, table
from glucli.report.plot import layer_bars
from glucli.report.styles import CAUTION, Styled, unstyled
from glucli.report.terminal import facts, heading, indented, line
from glucli.results.places import grouped
from glucli.results.scan import FP16_MAX, LayerScan, Scan
from glucli.wording import numbered, plural, rounded


def scan_screen(scan: Scan) -> Iterator[RenderableType]:
    yield heading("Weights", _read(scan))
    yield indented(facts(*_facts(scan)))
    layers = [layer for layer in scan.layers if layer.rms]
    for stack, own in grouped(layers, lambda layer: layer.stack).items():
        yield heading(
            "Scale", f"RMS of the weights, {stack} {numbered('layer', (x.layer for x in own))}"
        )
        matrices = dict.fromkeys(matrix for layer in own for matrix in layer.rms)
        yield indented(facts(*(row for matrix in matrices for row in _plot(matrix, own))))


def scan_markdown(scan: Scan) -> Iterator[str]:
    yield f"Weights, {escape(_read(scan))}:"
    yield "\n".join(f"- {name}: {escape(unstyled(text))}" for name, text in _facts(scan))
    layers = [layer for layer in scan.layers if layer.rms]
    if matrices := dict.fromkeys(matrix for layer in layers for matrix in layer.rms):
        headers = ["stack", "layer", *(f"RMS of {matrix}" for matrix in matrices)]
        rows = ([x.stack, str(x.layer), *(_rms(x, matrix) for matrix in matrices)] for x in layers)
        yield table(headers, rows, left=2)


def _read(scan: Scan) -> str:
    if not scan.values_read:
        return "no value was read"
    return f"{scan.values_read:,} values read ({rounded(scan.values_read)}) on {scan.device}"


def _facts(scan: Scan) -> list[tuple[str, Styled]]:
    rows: list[tuple[str, Styled]] = [("not read", (str(each), CAUTION)) for each in scan.unread]
    layers = [layer for layer in scan.layers if layer.rms]
    if layers:
        largest = max(layer.max_abs for layer in layers)
        rows.append(("largest", f"{largest:.4g} (float16 ends at {FP16_MAX:,.0f})"))
        dead, channels = sum(x.dead_channels for x in layers), sum(x.channels for x in layers)
        rows.append(("dead", f"{dead:,} of {plural(channels, 'channel')}"))
    if padding := sum(layer.padding_channels for layer in layers):
        rows.append(("padding", f"{plural(padding, 'channel')}, zero in every layer alike"))
    return rows or [("not read", ("no complete FFN was found", CAUTION))]


def _rms(layer: LayerScan, matrix: Matrix) -> str:
    mark = " (outlying)" if matrix in layer.outlying else ""
    return f"{layer.rms[matrix]:.3g}{mark}" if matrix in layer.rms else ""


def _plot(matrix: Matrix, layers: list[LayerScan]) -> Iterator[tuple[str, Text]]:
    scales = [layer.rms.get(matrix) for layer in layers]
    known = [scale for scale in scales if scale is not None]
    bars, marks = layer_bars(scales, [matrix in layer.outlying for layer in layers])
    span = " to ".join(dict.fromkeys(f"{each:.3g}" for each in (min(known), max(known))))
    yield matrix, line((bars, "cyan"), f"  {span}")
    if outlying := [layer.layer for layer in layers if matrix in layer.outlying]:
        yield "", line((f"{marks}  outlying: {numbered('layer', outlying)}", CAUTION))

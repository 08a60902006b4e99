"""Designs for a budget and the arms of an ablation, with the lines that build them."""

from collections.abc import Iterable, Iterator

from rich.console import RenderableType

from glucli.ffn.designing import Budget
from glucli.ffn.engines import DEFAULT_ENGINE
from glucli.report.styles import ACCENT, BAD, CAUTION, GOOD, QUIET
from glucli.report.terminal import add_row, heading, indented, line, table, unbroken
from glucli.results.size import Match, ModelDesign, Option, Size
from glucli.wording import byte_size, change, plural, ratio, rounded


def pasted(lines: Iterable[str]) -> Iterator[RenderableType]:
    return (unbroken(line((f"  {text}", GOOD))) for text in lines)


def _pasted_by_section(lines: list[str], sections: list[str]) -> Iterator[RenderableType]:
    """Name a section above its lines, so that they can be copied as they are."""
    if not any(sections):
        yield from pasted(lines)
        return
    for section in dict.fromkeys(sections):
        yield indented(line((f"under {section}:" if section else "at the top level:", QUIET)))
        yield from pasted(text for text, at in zip(lines, sections, strict=True) if at == section)


def cautioned(cautions: Iterable[str]) -> Iterator[RenderableType]:
    return (indented(line(("caution: ", f"bold {CAUTION}"), each)) for each in cautions)


def design_verdict(size: Size) -> Iterator[RenderableType]:
    if (best := size.designs[0] if size.designs else size.current) is None:
        return
    if size.obstacles:
        verdict = "No design meets every condition" if size.budget else "This fails glu lint"
        yield line((verdict, f"bold {BAD}"))
        yield from (indented(line(obstacle)) for obstacle in size.obstacles)
    nearest = "The nearest has " if size.obstacles and size.budget else ""
    yield line((f"{nearest}{_counts(size, best)}", ACCENT))
    routing = f"top {size.top_k} of {size.experts} " if size.experts else ""
    width = f"d_ff {size.d_ff} ({ratio(size.d_ff, size.d_model)})"
    shape = f"{size.chosen.title}{' experts' * bool(routing)} at {width}"
    yield indented(line(f"{routing}{shape}, in {plural(size.layers, 'layer')}"))
    if best.total_params is None:
        way = "give the other parameters as --rest, or use --build"
        yield indented(line(f"the whole model's count is unknown: {way}"))
    if size.designs and not size.obstacles:
        yield indented(line(f"passes glu lint{_targets(size)}"))


def _counts(size: Size, design: ModelDesign) -> str:
    if design.total_params is None or design.active_params is None:
        return f"{rounded(design.ffn_params)} FFN parameters"
    budget = size.budget or Budget()
    total = _against(design.total_params, "parameters", budget.total)
    active = _against(design.active_params, "active", budget.active)
    return f"{total}, {active}" if size.experts else total


def _against(count: int, noun: str, asked: int | None) -> str:
    miss = f" ({change(count / asked - 1)} on {rounded(asked)})" if asked else ""
    return f"{rounded(count)} {noun}{miss}"


def _targets(size: Size) -> str:
    names = ("tp", *["ep"] * bool(size.experts), "quant", "group_size")
    values = {
        n.replace("_", "-"): dict.fromkeys(getattr(t, n) for t in size.targets) for n in names
    }
    flags = [f"--{name} {','.join(map(str, each))}" for name, each in values.items() if any(each)]
    flags += [f"--engine {size.engine}"] * (size.engine not in (None, DEFAULT_ENGINE))
    return f" with {' '.join(flags)}" if flags else ""


def design_table(size: Size) -> Iterator[RenderableType]:
    counts = ("experts", "top-k", "parameters", "active") if size.experts else ("parameters",)
    asked = (*["off"] * bool(size.budget), *["FFNs/GPU"] * bool(size.memory))
    grid = table("design", "d_ff", *counts, *asked)
    rows = {"now": size.current, **{str(n): each for n, each in enumerate(size.designs, 1)}}
    for label, design in rows.items():
        if design:
            style = {"now": QUIET, "1": "bold"}.get(label, "")
            add_row(grid, *((cell, style) for cell in (label, *_cells(size, design))))
    yield line()
    yield indented(grid)
    if size.config_lines:
        yield heading(f"For design 1, set in {size.source}")
        yield from _pasted_by_section(size.config_lines, size.designs[0].config_sections)
    else:
        yield heading(f"Design 1 is {size.source} as it is")


def _cells(size: Size, design: ModelDesign) -> Iterator[str]:
    yield str(design.d_ff)
    if size.experts:
        yield from (str(design.experts), str(design.top_k))
    total, active = design.total_params, design.active_params
    yield "unknown" if total is None else f"{total:,}"
    if size.experts:  # With a column for memory, 80 leave no room for two exact counts.
        yield "unknown" if active is None else rounded(active) if size.memory else f"{active:,}"
    if size.budget:
        misses = size.budget.misses(design.total_params or 0, design.active_params or 0)
        yield change(max(misses, key=abs))
    if size.memory:
        yield byte_size(design.per_device.total)


def match_arms(size: Size) -> Iterator[RenderableType]:
    grid = table("ablation", "d_ff", "width", "FFN parameters", "change")
    arms: list[Option | Match] = [size.chosen, *size.matches]
    for arm in arms:
        against = "yours" if arm is size.chosen else change(arm.change)
        width = ratio(arm.d_ff, size.d_model)
        add_row(grid, arm.title, str(arm.d_ff), width, f"{arm.params:,}", against)
    yield line()
    yield indented(grid)
    for match in size.matches:
        in_config = match.changes is not None or bool(match.config_sections)
        yield heading(f"For {match.title}" + f", set in {size.source}" * in_config)
        yield from cautioned(match.cautions)
        yield from _pasted_by_section(match.config_lines, match.config_sections)
        if in_config and not match.config_lines:
            yield indented(line("nothing: this is the config as it is"))

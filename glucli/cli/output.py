"""Printing results to stdout and progress to stderr."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from glucli.progress import Progress, silent
from glucli.report.json_report import to_json
from glucli.wording import printable

if TYPE_CHECKING:
    from rich.console import RenderableType


def print_json(result: object) -> None:
    sys.stdout.write(to_json(result))


def print_screen(screen: Iterable["RenderableType"], *, color: bool | None = None) -> None:
    """Print a screen's parts. `color` overrides NO_COLOR, FORCE_COLOR and the terminal."""
    from rich.console import Console, Group

    console = Console(
        markup=False,
        emoji=False,
        highlight=False,
        force_terminal=color,
        no_color=None if color is None else not color,
    )
    console.print(Group(*screen), crop=False)


def print_error(message: str) -> None:
    print(f"error: {printable(message)}", file=sys.stderr)


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """Show a bar on a terminal's stderr, from the first report of progress on."""
    if not sys.stderr.isatty():
        yield silent
        return
    with ExitStack() as stack:
        bars: list[Any] = []

        def report(task: str, done: int, total: int) -> None:
            if not bars:
                bars.append(stack.enter_context(_new_bar()))
                bars[0].add_task("")
            bars[0].update(0, description=printable(task), completed=done, total=total)

        yield report


def _new_bar() -> Any:
    from rich import progress
    from rich.console import Console

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
    )

"""Results to stdout and progress to stderr, even with a closed pipe or an ASCII locale."""

import codecs
import io
import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import msgspec

from glucli.progress import Progress, silent
from glucli.wording import printable

if TYPE_CHECKING:
    from rich.console import RenderableType

_PLAIN = dict(zip("→×≥²…µ⊙·•○█░▁▂▃▄▅▆▇σβΦ√±", ">x>2.u***o#.__..==#sbFV~", strict=True))
_PLAIN |= dict.fromkeys("┌┐└┘├┤┬┴┼", "+") | {"─": "-", "│": "|"}


def _plain_signs(error: UnicodeError) -> tuple[str, int]:
    """Replace each character by one other, so that columns stay aligned."""
    assert isinstance(error, UnicodeEncodeError)
    return "".join(_PLAIN.get(c, "?") for c in error.object[error.start : error.end]), error.end


def prepare_streams() -> None:
    codecs.register_error("glu-plain", _plain_signs)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="glu-plain")


def finish_streams() -> None:
    """Flush now, since at exit a closed pipe would print a complaint."""
    try:
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def print_json(result: object) -> None:
    """Write ASCII, which survives any locale and any file name."""
    print(json.dumps(msgspec.to_builtins(result), indent=2))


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

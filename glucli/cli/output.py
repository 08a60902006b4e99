"""Results to stdout and progress to stderr, whatever the pipe, the disk or the locale."""

import codecs
import io
import json
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from time import monotonic
from typing import TYPE_CHECKING, Any

import msgspec

from glucli.errors import reading
from glucli.progress import Progress, silent
from glucli.wording import printable

if TYPE_CHECKING:
    from rich.console import RenderableType

_PLAIN = dict(zip("→×≥²…µ⊙·•○█░▁▂▃▄▅▆▇σβΦ√±", ">x>2.u***o#.__..==#sbFV~", strict=True))
_PLAIN |= dict.fromkeys("┌┐└┘├┤┬┴┼", "+") | {"─": "-", "│": "|"}
_REDRAW_SECONDS = 0.1
_TRAILING_SPACES = re.compile(r"(?m)(?<! ) ++(?=(?:\x1b\[[\d;]*m| )*+$)")
_BLANK_LINES = re.compile(r"\n(?:(?:\x1b\[[\d;]*m)*+\n){2,}")


def _plain_signs(error: UnicodeError) -> tuple[str, int]:
    """Replace each character by one other, so that columns stay aligned."""
    assert isinstance(error, UnicodeEncodeError)
    return "".join(_PLAIN.get(c, "?") for c in error.object[error.start : error.end]), error.end


class _Outlet(io.FileIO):
    """A pipe or a file. Once its reader has left the run goes on, to end with its true status."""

    _failed = False

    def write(self, data: Any, /) -> int:
        try:
            return len(data) if self._failed else super().write(data)
        except OSError as error:
            self._failed = True
            if isinstance(error, BrokenPipeError) or self.fileno() != 1:
                return len(data)
            with reading("stdout"):
                raise


def prepare_streams() -> None:
    codecs.register_error("glu-plain", _plain_signs)
    sys.stdout, sys.stderr = _prepared(sys.stdout), _prepared(sys.stderr)


def _prepared(stream: Any) -> Any:
    if stream is None:  # The shell closed it.
        return io.StringIO()
    if stream.isatty():
        stream.reconfigure(errors="glu-plain")
        return stream
    buffer = io.BufferedWriter(_Outlet(stream.fileno(), "w", closefd=False))
    promptly = stream.line_buffering or stream.write_through
    return io.TextIOWrapper(buffer, stream.encoding, "glu-plain", line_buffering=promptly)


def print_json(result: object) -> None:
    """Write ASCII, which survives any locale and any file name."""
    # GitHub's runner obeys ##[ anywhere in a line. It can only stand in a string.
    print(json.dumps(msgspec.to_builtins(result), indent=2).replace("##[", r"##\u005b"))


def print_screen(screen: Iterable["RenderableType"], *, color: bool | None = None) -> None:
    """Print a screen's parts. `color` overrides NO_COLOR, FORCE_COLOR and the terminal."""
    from rich.console import Console, Group
    from rich.theme import Theme

    from glucli.report.styles import MARKDOWN
    from glucli.report.terminal import hanging

    console = Console(
        theme=Theme(MARKDOWN),
        markup=False,
        emoji=False,
        highlight=False,
        force_terminal=color,
        no_color=None if color is None else not color,
    )
    with console.capture() as capture:
        console.print(Group(*map(hanging, screen)), crop=False)
    # Rich pads cells and code blocks, and leaves a space where it wraps a line.
    trimmed = _TRAILING_SPACES.sub("", capture.get())
    sys.stdout.write(_BLANK_LINES.sub("\n\n", trimmed))


def print_error(message: str) -> None:
    print_aside(f"error: {message}")


def print_aside(message: str) -> None:
    """Write one line to stderr. Only on a terminal is it wrapped, since logs are searched."""
    text = printable(message)
    if sys.stderr.isatty():
        from shutil import get_terminal_size
        from textwrap import fill

        whole: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}
        text = fill(text, get_terminal_size().columns, subsequent_indent="  ", **whole)
    print(text, file=sys.stderr)


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """Show a bar on a terminal's stderr, from the first report of progress on."""
    if not sys.stderr.isatty():
        yield silent
        return
    with ExitStack() as stack:
        bars: list[Any] = []
        drawn, drawn_at = "", 0.0

        def report(task: str, done: int, total: int) -> None:
            nonlocal drawn, drawn_at
            if not bars:
                bars.append(stack.enter_context(_new_bar()))
                bars[0].add_task("")
            # A new task is drawn at once, since it may not report again for long.
            due = monotonic() - drawn_at >= _REDRAW_SECONDS or task != drawn
            bars[0].update(0, description=printable(task), completed=done, total=total, refresh=due)
            if due:
                drawn, drawn_at = task, monotonic()

        yield report


def _new_bar() -> Any:
    from rich import progress
    from rich.console import Console

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(style="dim", complete_style="cyan", finished_style="cyan"),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        auto_refresh=False,  # Its thread would keep the workers from being forked.
    )

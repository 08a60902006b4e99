"""The `glu` command."""

import os
import sys
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from glucli import __version__
from glucli.cli.help import GroupedCommand
from glucli.cli.output import prepare_streams, print_error
from glucli.errors import GluError

COMMANDS = ("size", "audit", "lint", "forward", "diff", "pad", "probe", "bench", "explain")


class _LazyCommands(TyperGroup):
    """Builds only the command that runs, from `command` in the module of its name."""

    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in COMMANDS:
            self.commands = dict.fromkeys(COMMANDS, self)  # Typer suggests from these names.
            return None
        single = typer.Typer(add_completion=False, rich_markup_mode=None)
        single.command(cmd_name, cls=GroupedCommand)(
            import_module(f"glucli.cli.{cmd_name}").command
        )
        return typer.main.get_command(single)


app = typer.Typer(
    cls=_LazyCommands,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"glu {__version__}")
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Size, audit and lint the feed-forward networks of transformers.

    Example: glu size --d 4096
    """


def run(arguments: list[str]) -> int:
    """Run one command line. Any failure is one line and status 2, since 1 means findings."""
    try:
        command = typer.main.get_command(app)
        try:
            words = arguments or ["--help"]
            return int(command.main(words, prog_name="glu", standalone_mode=False) or 0)
        finally:
            sys.stdout.flush()  # A full disk shows only now.
    except SystemExit as stop:  # Shell completion.
        return int(stop.code or 0)
    except KeyboardInterrupt:
        return 130
    except typer.TyperException as error:
        message = f"{error.format_message().rstrip('.')} (see --help)"
    except GluError as error:
        message = str(error)
    except OSError as error:
        cause = (error.strerror or str(error)).lower()
        message = cause if error.filename is None else f"{error.filename}: {cause}"
    except MemoryError:
        message = "out of memory"
    except Exception as error:
        if os.environ.get("GLU_DEBUG"):
            raise
        message = f"a bug in glu: {error!r}; GLU_DEBUG=1 shows the traceback"
    print_error(message)
    return 2


def main() -> None:
    prepare_streams()
    sys.exit(run(sys.argv[1:]))

"""From a command's flags to its job in `glucli.api`, and from the result to stdout.

A flag reaches the job's parameter of the same name, so a new one needs only its declaration.
"""

import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import nullcontext, redirect_stdout
from importlib import import_module
from inspect import signature
from typing import Any

from glucli.cli.output import print_json, print_screen, progress_bar
from glucli.errors import UsageError


def _words(*texts: str) -> list[str]:
    return [word for text in texts for word in text.replace(",", " ").split()]


def _numbers(flag: str, example: str, given: str, words: list[str]) -> list[int]:
    try:
        return [int(word) for word in words]
    except ValueError:
        raise UsageError(f"--{flag} takes numbers such as {example}, not {given!r}") from None


def _ranks(flag: str, given: list[str]) -> list[int]:
    return _numbers(flag, "2,4,8", " ".join(given), ",".join(given).split(","))


# The flags that hold several values, with commas between them.
_LISTS: dict[str, Callable[[Any], object]] = {
    "tp": lambda given: _ranks("tp", given),
    "ep": lambda given: _ranks("ep", given),
    "widths": lambda given: _numbers("widths", "11008,14336", given, _words(given)),
    "workloads": _words,
    **dict.fromkeys(("select", "extend_select", "ignore"), lambda given: tuple(_words(*given))),
}


def job_arguments(flags: Mapping[str, Any], *, but: Collection[str]) -> dict[str, Any]:
    """Leave out the flags that were not given, and those that the command deals with itself."""
    return {
        name: _LISTS[name](value) if name in _LISTS else value
        for name, value in flags.items()
        if value is not None and name not in but
    }


def run_job(name: str, flags: Mapping[str, Any]) -> Any:
    """Run the job of this name on a command's `locals()`, then print and return its result."""
    job = _load(f"api.{name}", name)
    arguments = job_arguments(flags, but=("sources", "output_format"))
    with progress_bar() as progress:
        result = job(*flags.get("sources", ()), **arguments, **_taken_by(job, progress=progress))
    with redirect_stdout(sys.stderr) if _fills_stdout(flags.get("output")) else nullcontext():
        _print_result(name, result, flags["output_format"], verbose=flags.get("verbose", False))
    return result


def _fills_stdout(output: str | None) -> bool:
    if output is None:
        return False
    from glucli.sources.output import is_stdout

    return is_stdout(output)


def _print_result(name: str, result: Any, output_format: str, *, verbose: bool) -> None:
    if output_format == "json":
        print_json(result)
    elif output_format == "markdown":
        print(_load(f"report.{name}_markdown", f"{name}_markdown")(result), end="")
    else:
        screen = _load(f"report.{name}", f"{name}_screen")
        print_screen(screen(result, **_taken_by(screen, verbose=verbose)))


def _taken_by(function: Callable[..., object], **offered: object) -> dict[str, object]:
    taken = signature(function).parameters
    return {name: value for name, value in offered.items() if name in taken}


def _load(module: str, function: str) -> Any:
    """Import late, so that --help pays for no job, and JSON for no screen."""
    return getattr(import_module(f"glucli.{module}"), function)

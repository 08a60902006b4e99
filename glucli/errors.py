"""The errors that users see: one line that names the file and the cause."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

from glucli.wording import bare

T = TypeVar("T")


class GluError(Exception):
    """Anything that glu refuses. The command line prints it and exits with 2."""


class UsageError(GluError):
    """An argument or setting makes no sense, or asks for what this machine lacks."""


class InputError(GluError):
    """A file, folder or repository can't be read."""

    def __init__(self, file: object, cause: str) -> None:
        super().__init__(file, cause)
        self.file = str(file)
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.file}: {self.cause}"


class ParseError(InputError):
    """A text file breaks its syntax at a known place, counted from 1."""

    def __init__(self, file: object, cause: str, line: int = 1, column: int = 1) -> None:
        super().__init__(file, cause)
        self.line = line
        self.column = column

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}: {self.cause}"


def suggestion(name: str, known: Iterable[str], otherwise: str | None = None) -> str:
    """Return the end of a message about an unknown name: the nearest one, or them all."""
    from difflib import get_close_matches

    names = list(known)
    if close := get_close_matches(name.lower(), names, n=1):
        return f"did you mean {close[0]}?"
    return otherwise or f"choose from {', '.join(names)}"


def choose(kind: str, name: str, table: Mapping[str, T], otherwise: str | None = None) -> T:
    """Look up a name that the user typed, whatever its letter case and separators."""
    wanted = bare(name)
    for key, entry in table.items():
        if bare(key) == wanted:
            return entry
    raise UsageError(f"unknown {kind} {name!r}; {suggestion(name, table, otherwise)}")


def require_between(low: float, high: float, **values: float | None) -> None:
    """Refuse any given argument outside [low, high], naming it as its flag."""
    for name, value in values.items():
        if value is not None and not low <= value <= high:
            bound = f"at most {high:,}" if value > high else f"at least {low:,}"
            raise UsageError(f"--{name.replace('_', '-')} must be {bound}, not {value}")


def refuse_beside(reason: str, **flags: object) -> None:
    """Refuse the first of these flags that was given, as it would have no effect."""
    _refuse(f"can't be used with {reason}", flags)


def refuse_without(needed: str, present: object, /, **flags: object) -> None:
    """Refuse the first of these flags that was given, unless what it acts on is present."""
    if not present:
        _refuse(f"needs {needed}", flags)


def _refuse(why: str, flags: Mapping[str, object]) -> None:
    for name, value in flags.items():
        if value is not None and value is not False:
            raise UsageError(f"--{name.replace('_', '-')} {why}")


@contextmanager
def reading(file: object) -> Iterator[None]:
    """Turn the operating system's complaints about `file` into an InputError."""
    try:
        yield
    except OSError as error:
        raise InputError(file, (error.strerror or str(error)).lower()) from error


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the import of a module that needs an optional dependency."""
    try:
        yield
    except ModuleNotFoundError as error:
        # Never `pip install glu`: that name on the package index is a stranger's.
        raise UsageError(
            f"this needs {error.name}, which is in the {extra} extra: "
            f"run pip install '.[{extra}]' in your clone of glu (or pipx install --force)"
        ) from error

"""Check a Python caller's arguments against a job's annotations, as Typer does a command's."""

from collections.abc import Callable, Iterable
from functools import wraps
from inspect import Parameter, signature
from numbers import Integral, Real
from os import PathLike, fsdecode
from typing import Any, Protocol, get_args, runtime_checkable

from msgspec import convert

from glucli.errors import UsageError


@runtime_checkable
class TorchModule(Protocol):
    """A `torch.nn.Module`, known without importing torch."""

    def named_modules(self) -> Any: ...
    def named_parameters(self) -> Any: ...


_PATHS_AS_TEXT: dict[object, object] = {
    str | PathLike[str] | TorchModule: str,
    str | PathLike[str]: str,
    str | PathLike[str] | None: str | None,
}


def checked(job: Callable[..., object]) -> Callable[..., object]:
    expected = signature(job)

    @wraps(job)
    def call(*args: object, **kwargs: object) -> object:
        given = expected.bind(*args, **kwargs)
        for name, value in given.arguments.items():
            try:
                given.arguments[name] = _converted(value, expected.parameters[name])
            except (ValueError, TypeError) as error:
                raise UsageError(f"bad {name} for {job.__name__}(): {error}") from None
        return job(*given.args, **given.kwargs)

    call.__module__ = "glucli"  # Where pickle must find it, to send it to another process.
    return call


def _converted(value: Any, parameter: Parameter) -> object:
    kind = _PATHS_AS_TEXT.get(parameter.annotation, parameter.annotation)
    if parameter.kind is Parameter.VAR_POSITIONAL:
        takes_modules = TorchModule in get_args(parameter.annotation)
        return tuple(
            each if takes_modules and _is_module(each) else convert(_plain(each), kind)
            for each in value
        )
    return convert(_plain(value), kind)


def _is_module(value: object) -> bool:
    return not isinstance(value, str | PathLike | type) and isinstance(value, TorchModule)


def _plain(value: object) -> object:
    """Turn paths, NumPy's numbers, ranges and the like into what a command line would give."""
    if isinstance(value, str | bytes | PathLike):
        if "\0" in (text := fsdecode(value)):
            raise ValueError("it holds a NUL character")
        return text
    if isinstance(value, Real) and not isinstance(value, bool):
        return int(value) if isinstance(value, Integral) else float(value)
    return list(map(_plain, value)) if isinstance(value, Iterable) else value

"""Run the user's code to get their model, and leave the process as it was."""

import ast
import atexit
import ctypes
import importlib
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager, redirect_stderr, redirect_stdout
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import nn
from torch.utils.weak import WeakIdKeyDictionary

from glucli.errors import GluError, InputError
from glucli.observe.calling import describe_error
from glucli.observe.origins import Origins, is_installed
from glucli.observe.weightless import Weightless

_MOST_REAL = (256, 1 << 26)
"""For the first attempt, and for a constructor that turns out to read a matrix's values."""


def weightless(make: Callable[[], object]) -> object:
    try:
        with _keeping_defaults(), Weightless(_MOST_REAL[0]), _parameters_on_meta():
            return make()
    except (RuntimeError, TypeError):  # How torch and NumPy refuse to read a meta tensor.
        with _keeping_defaults(), Weightless(_MOST_REAL[1]), _parameters_on_meta():
            return make()


@contextmanager
def _keeping_defaults() -> Iterator[None]:
    """A training script chooses a GPU that isn't here, and a dtype that isn't the next model's."""
    with ExitStack() as stack:
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        stack.callback(setattr, torch, "set_default_device", torch.set_default_device)
        vars(torch)["set_default_device"] = lambda device: None
        yield


@contextmanager
def _parameters_on_meta() -> Iterator[None]:
    """Catch the large ones that were made in some other way, such as torch.Tensor(a, b)."""
    twins: Any = WeakIdKeyDictionary()

    def emptied(module: nn.Module, name: str, given: nn.Parameter) -> Any:
        if type(given) is not nn.Parameter or given.is_meta or given.numel() < 1 << 16:
            return None
        twin = nn.Parameter(torch.empty_like(given, device="meta"), given.requires_grad)
        vars(twin).update(vars(given))
        return twins.setdefault(given, twin)

    with nn.modules.module.register_module_parameter_registration_hook(emptied):
        yield


def evaluate(place: str, expression: str, argument: str | None) -> object:
    """Evaluate an expression in a file or a module, and call it if it is not yet a model."""
    code = compile(ast.parse(expression.strip(), "<expression>", "eval"), "<expression>", "eval")

    def make() -> object:
        value = eval(code, vars(_imported(place)))
        if argument is not None:
            return value(argument)
        return value() if callable(value) and not isinstance(value, nn.Module) else value

    return weightless(make)


def _imported(place: str) -> ModuleType:
    if not place.endswith(".py"):
        return importlib.import_module(place)
    path = Path(place).absolute()
    # As a part of its package, so that relative imports work.
    top = next(folder for folder in path.parents if not (folder / "__init__.py").is_file())
    if top == path.parent and Path.cwd() in top.parents and "\nfrom ." in _text(path):
        top = Path.cwd()
    parts = path.relative_to(top).with_suffix("").parts
    name = ".".join(parts).removesuffix(".__init__")
    sys.path.insert(0 if top == path.parent else len(sys.path), str(path.parent))
    sys.path.insert(0, str(top))
    if len(parts) > 1:
        return importlib.import_module(name)
    # A file may have the name of a library.
    if name in sys.modules and getattr(sys.modules[name], "__file__", None) != str(path):
        name = f"_glu_{name}"
    if name not in sys.modules:
        spec = spec_from_file_location(name, path)
        assert spec
        assert spec.loader
        sys.modules[name] = module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _text(path: Path) -> str:
    return "\n" + path.read_text(encoding="utf-8", errors="replace")


def as_module(value: object) -> nn.Module:
    """A builder may return its model among other things, such as a config."""
    items = value if isinstance(value, tuple | list) else [value]
    modules = [item for item in items if isinstance(item, nn.Module)]
    if len(modules) != 1:
        kind = "class" if inspect.isclass(value) else type(value).__name__
        raise GluError(f"gives a {kind}, not a torch.nn.Module")
    return modules[0]


@contextmanager
def in_project(root: str, folders: tuple[str, ...]) -> Iterator[None]:
    """Work in `root`, with modules of `folders` imported afresh and forgotten afterwards."""

    def take_own() -> dict[str, ModuleType]:
        own = [name for name, module in list(sys.modules.items()) if _is_in(module, folders)]
        return {name: sys.modules.pop(name) for name in own if name != "__main__"}

    before = sys.path[:], sys.argv[:], sys.dont_write_bytecode, take_own()
    sys.path[:0] = [root, *filter(os.path.isdir, [os.path.join(root, "src")])]
    sys.argv[1:], sys.dont_write_bytecode = [], True
    importlib.invalidate_caches()
    try:
        with chdir(root):
            yield
    finally:
        take_own()
        sys.path[:], sys.argv[:], sys.dont_write_bytecode, modules = before
        sys.modules.update(modules)


def _is_in(module: object, folders: tuple[str, ...]) -> bool:
    attributes = getattr(module, "__dict__", {}) if type(module) is ModuleType else {}
    file = attributes.get("__file__")
    if file is None and type(attributes.get("__path__")).__name__ == "_NamespacePath":
        file = os.path.join(attributes["__path__"]._path[0], "")
    is_python = isinstance(file, str) and file.endswith((".py", os.sep))
    return is_python and str(file).startswith(folders) and not is_installed(str(file))


@contextmanager
def quietly(*, verbose: bool) -> Iterator[None]:
    """Send what the code prints, from Python or from C, to stderr or else nowhere."""
    with ExitStack() as stack:
        sink = stack.enter_context(open(os.devnull, "w", encoding="utf-8", errors="replace"))
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        for number in (1,) if verbose else (1, 2):
            stack.callback(os.close, saved := os.dup(number))
            stack.callback(os.dup2, saved, number)
            os.dup2(2 if verbose else sink.fileno(), number)
        # A logger made meanwhile keeps these streams, so they must be ones that stay open.
        stack.enter_context(redirect_stdout(sys.__stderr__))
        stack.enter_context(redirect_stderr(sys.__stderr__))
        for real in filter(None, (sys.__stdout__, sys.__stderr__)):
            stack.callback(real.flush)
        if os.name == "posix":
            stack.callback(ctypes.CDLL(None).fflush, None)
        stack.enter_context(_quietly_at_exit())
        yield


@contextmanager
def _quietly_at_exit() -> Iterator[None]:
    """What the code registers to run at exit would print after the report. The last runs first."""
    stack = ExitStack()
    atexit.register(stack.close)
    try:
        yield
    finally:
        atexit.register(stack.enter_context, redirect_stdout(sys.__stderr__))


@contextmanager
def blamed_on(name: str, origins: Origins, *, verbose: bool) -> Iterator[None]:
    """Turn whatever the user's code raises into one line, with their file and line."""
    try:
        yield
    except GluError as error:
        raise InputError(name, getattr(error, "cause", str(error))) from None
    except (Exception, SystemExit) as error:
        if verbose:
            traceback.print_exception(error)
        frames = [(f.filename, f.lineno) for f in traceback.extract_tb(error.__traceback__)]
        cause = describe_error(error)
        if isinstance(error, SyntaxError):
            frames.append((error.filename or "<", error.lineno))
            cause = f"SyntaxError: {error.msg}"
        elif isinstance(error, ModuleNotFoundError) and error.name:
            cause = f"needs {error.name}, which is not installed where glu is"
        own = [f"{os.path.relpath(f, origins.root)}:{n}" for f, n in frames if origins.is_own(f)]
        hint = "" if verbose or not own else "; --verbose shows the traceback"
        raise InputError(own[-1] if own else name, cause + hint) from error

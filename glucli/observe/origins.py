"""Which line of the user's code made a matrix."""

import inspect
import linecache
import os
import re
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import FrameType

from torch import nn
from torch.nn.modules import module as hooks

from glucli.ffn.model import KeyPath
from glucli.formats.text.document import Document, Span
from glucli.observe.tree import Node, Slot

_NOT_THE_USERS = (sysconfig.get_path("stdlib"), os.path.dirname(os.path.dirname(__file__)) + os.sep)


def is_installed(file: str) -> bool:
    """It belongs to Python, to a library or to glu."""
    return file.startswith(_NOT_THE_USERS) or bool(re.search(r"(site|dist)-packages|^<", file))


class Origins:
    """Files are named from `root`. With `folders`, only those in them count as the user's."""

    def __init__(self, root: str, folders: tuple[str, ...] = ("",)) -> None:
        self.root = root
        self.is_own = cache(lambda file: file.startswith(folders) and not is_installed(file))
        self._lines: dict[tuple[int, str], tuple[str, int]] = {}
        self._by_class: dict[tuple[type, str], tuple[str, int]] = {}
        self._texts: dict[str, list[str]] = {}

    @contextmanager
    def recording(self) -> Iterator[None]:
        with (
            hooks.register_module_module_registration_hook(self._note),
            hooks.register_module_parameter_registration_hook(self._note),
        ):
            yield

    def _note(self, module: nn.Module, name: str, _: object) -> None:
        frame: FrameType | None = sys._getframe(2)
        for _ in range(4):  # Any further up, and a library made it for reasons of its own.
            if frame and self.is_own(file := frame.f_code.co_filename):
                place = file, frame.f_lineno
                self._lines.setdefault((id(module), name), place)
                self._by_class.setdefault((type(module), name), place)
                return
            frame = frame and frame.f_back

    def locate(self, owner: Node, slot: Slot) -> KeyPath | None:
        """Return the file and line that put a matrix in its unit, or the unit in the model."""
        steps = [(slot.node, slot.name), *((n.parent, n.name) for n in slot.node.lineage())]
        first = next(i for i, (holder, _) in enumerate(steps) if holder is owner)
        for holder, name in steps[first:]:
            if holder and (place := self._place(holder.module, name)):
                file = os.path.relpath(place[0], self.root).replace(os.sep, "/")
                if file not in self._texts:
                    linecache.checkcache(place[0])
                    self._texts[file] = linecache.getlines(place[0])
                return file, place[1]
        return None

    def _place(self, module: nn.Module, name: str) -> tuple[str, int] | None:
        """A copied module was made where its original was. One made earlier is looked up."""
        if place := self._lines.get((id(module), name)):
            return place
        key = type(module), name
        if key not in self._by_class and not name.isdigit():
            self._by_class[key] = next(self._assignments(*key), ("", 0))
        place = None if name.isdigit() else self._by_class[key]
        return place if place and place[1] else None

    def _assignments(self, cls: type, name: str) -> Iterator[tuple[str, int]]:
        assigned = re.compile(rf"self\.{re.escape(name)}\b[^=(]*=(?!=)")
        for base in cls.__mro__:
            code = getattr(inspect.unwrap(vars(base).get("__init__", len)), "__code__", None)
            if code and self.is_own(code.co_filename):
                for line in sorted({line for *_, line in code.co_lines() if line}):
                    if assigned.search(linecache.getline(code.co_filename, line)):
                        yield code.co_filename, line

    def document(self, name: str) -> Document:
        """Return the code as a document, whose keys are a file and a line."""
        file = next(iter(self._texts), name)
        return Document(file, "python", "".join(self._texts.get(file, ())), {}, self.span)

    def span(self, key: KeyPath) -> Span | None:
        match key:
            case (str(file), int(line)) if 0 < line <= len(self._texts.get(file, ())):
                text = self._texts[file][line - 1].rstrip()
                code = re.sub(r"\s+#.*", "", text)
                return Span(file, line, len(text) - len(text.lstrip()) + 1, len(code) + 1, text)
        return None

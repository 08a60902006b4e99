"""The Python that settings name. Here it is only text: nothing but `--build` runs it."""

import os

from msgspec import Struct

from glucli.ffn.model import KeyPath
from glucli.formats.text.document import Document
from glucli.settings.globs import Glob


class CodeEntry(Struct, frozen=True):
    """One line of `[tool.glu.models]` or of `[tool.glu.builders]`."""

    code: str
    root: str
    """The folder of its settings file, where it runs."""
    document: Document
    key: KeyPath
    configs: Glob | None = None
    """The files that a builder is called with."""

    @property
    def name(self) -> str:
        return str(self.key[-1])

    @property
    def source(self) -> str:
        """Its code, with any file named from the current folder."""
        file, found, expression = self.code.partition(".py:")
        shown = os.path.relpath(os.path.join(self.root, file + ".py")).replace(os.sep, "/")
        return f"{shown}:{expression}" if found else self.code

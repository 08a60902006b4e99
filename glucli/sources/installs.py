"""Find the copy of a project's file that an install has made, and that is now in use.

An install from a wheel or an index doesn't record where its files came from, so they are told by
their names and their contents.
"""

import filecmp
import os
import re
import sys
from collections.abc import Collection, Iterator
from pathlib import Path

from glucli.sources.own_code import source_of


class Imported:
    """The modules of this process, Python's own apart."""

    def __init__(self) -> None:
        self._files = {
            name: Path(file)
            for name, module in [*sys.modules.items()]
            if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str)
            if name.partition(".")[0] not in sys.stdlib_module_names and os.path.isfile(file)
        }

    def holds_a_copy(self, file: Path, versions: Collection[Path]) -> bool:
        """Say whether a module, or a package's data file, stands in for this one."""
        # A build may rename the package, so equal contents count under any path.
        twins = (each for each in self._files.values() if each.name == file.name)
        copies = [each for each in twins if any(_is_equal(each, other) for other in versions)]
        copies += (each for each in self._namesakes(file) if _is_akin(each, versions))
        return any(copy.resolve() != file for copy in copies)

    def _namesakes(self, file: Path) -> Iterator[Path]:
        """Yield what is imported under a name that an install could give the file."""
        is_code, module = file.suffix == ".py", file.with_suffix("")
        for top in (each for each in file.parents if not (each / "__init__.py").is_file()):
            steps = (module if is_code else file.parent).relative_to(top).parts
            if is_code:
                name = ".".join(steps).removesuffix(".__init__")
                yield from filter(None, [self._files.get(name)])
            elif steps and (package := self._files.get(steps[0])):
                yield package.parent.joinpath(*steps[1:], file.name)


def _is_akin(copy: Path, versions: Collection[Path]) -> bool:
    """An older release shares most of its words. The library behind scripts/yaml.py doesn't."""
    words = _words(copy)
    shared = words & set().union(*map(_words, versions))
    return copy.is_file() and 3 * len(shared) >= len(words)


def _words(file: Path) -> set[bytes]:
    return set(re.findall(rb"[A-Za-z_]\w*", source_of(file)))


def _is_equal(copy: Path, file: Path) -> bool:
    return file.is_file() and file.stat().st_size > 0 and filecmp.cmp(copy, file, shallow=False)

"""`lint --build --base`: the models that the code built at the base revision."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager, suppress
from functools import cached_property
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType

from msgspec.structs import replace

from glucli.api.built import code_subject
from glucli.api.lint_code import Building
from glucli.api.opening import builder_input, builder_subject, entry_subject
from glucli.errors import InputError, needs_extra
from glucli.reading.reading import Reading
from glucli.settings.code import CodeEntry
from glucli.settings.discovery import Discovery
from glucli.settings.resolved import Settings
from glucli.sources.git import Revision
from glucli.sources.installs import Imported
from glucli.sources.names import split_code


class InstalledCopyError(InputError):
    """Both revisions were built from one install of the project."""


class EarlierCode:
    """Builds from a copy of the revision. A model that was there but fails is an InputError."""

    def __init__(self, revision: Revision, building: Building) -> None:
        self._revision = revision
        self._config = building.settings_file
        self._verbose = building.verbose

    def named(self, code: str, settings: Settings) -> Reading | None:
        """Build a source of the command line, or return None if its file is new."""
        place, expression = split_code(code) or ("", "")
        if place.endswith(".py"):
            if (then := self._revision.earlier_name(place)) is None:
                return None
            place = str(self._folder / then)
        root = self._then(".") or self._folder
        with self._imports():
            subject = code_subject(
                f"{place}:{expression}", settings, root=str(root), verbose=self._verbose
            )
        return subject.declared

    def model(self, entry: CodeEntry, settings: Settings) -> Reading | None:
        """Build what had this entry's name. A new entry may still name code that was there."""
        if former := self.models_in(entry.root).get(entry.name):
            return self.former(former, settings)
        with suppress(InputError):
            return self.former(self._moved(entry), settings)
        return None

    def former(self, entry: CodeEntry, settings: Settings) -> Reading | None:
        with self._imports():
            return entry_subject(entry, settings, verbose=self._verbose).declared

    def config(self, file: str, builder: CodeEntry | None, settings: Settings) -> Reading | None:
        """Build a config as it was, by the builder that it had, or else by today's."""
        if (name := self._revision.earlier_name(file)) is None:
            return None
        own = self._settings(self._folder / name).builder_of(str(self._folder / name))
        if (builder := own or (builder and self._moved(builder))) is None:
            return None
        try:
            with self._imports():
                config = builder_input(name)
                return builder_subject(builder, config, settings, verbose=self._verbose).declared
        except InputError:
            if own:
                raise
            return None

    def models_in(self, folder: str) -> dict[str, CodeEntry]:
        """Return the entries that a folder's settings had."""
        then = self._then(folder)
        models = self._settings(then).models.items() if then else ()
        return {name: each for name, each in models if Path(each.root).is_relative_to(self._folder)}

    def _settings(self, path: Path) -> Settings:
        config = self._then(self._config) if self._config else None
        if self._config and not (config and config.is_file()):
            return Settings()
        with chdir(self._folder):
            return Discovery(config=config).for_path(path)

    def _moved(self, entry: CodeEntry) -> CodeEntry:
        root = self._then(entry.root) or self._folder
        root.mkdir(parents=True, exist_ok=True)  # The settings may be new, and their folder too.
        return replace(entry, root=str(root))

    def _then(self, path: str) -> Path | None:
        """Return the place in the copy of one in the working tree."""
        real, root = Path(path).resolve(), self._revision.root
        return self._folder / real.relative_to(root) if real.is_relative_to(root) else None

    @cached_property
    def _folder(self) -> Path:
        temporary = TemporaryDirectory(prefix="glu-base-", ignore_cleanup_errors=True)
        folder = Path(self._revision.enter_context(temporary)).resolve()
        self._revision.export(folder)
        return folder

    @contextmanager
    def _imports(self) -> Iterator[None]:
        """Keep the working tree's modules out, even those that an editable install points at."""
        with needs_extra("torch"):
            from glucli.observe.building import in_project
        copy = str(self._folder)
        paths = [str(then) for path in sys.path if (then := self._then(path)) and then.is_dir()]
        trees = (os.path.join(self._revision.root, ""), os.path.join(copy, ""))
        try:
            with in_project(copy, trees):
                sys.path[:0] = paths
                sys.meta_path.insert(0, self)
                try:
                    yield
                finally:
                    sys.meta_path.remove(self)
        except InputError as error:
            raise InputError(error.file.replace(trees[1], ""), error.cause) from error
        self._refuse_stale_copies()

    def _refuse_stale_copies(self) -> None:
        """A fixed install serves both revisions, which would hide a change to its code."""
        imported, root = Imported(), self._revision.root
        for then, now in self._revision.edited():
            sides = self._folder / then, root / now
            if any(imported.holds_a_copy(root / name, sides) for name in {then, now}):
                raise InstalledCopyError(now, "has changed, but an installed copy of it was used")

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """As an import hook: give the revision's version of a module of the working tree."""
        from glucli.observe.origins import is_installed

        finders = (each for each in sys.meta_path if each is not self)
        specs = (f.find_spec(name, path, target) for f in finders if hasattr(f, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec and spec.has_location and spec.origin and not is_installed(spec.origin):
            then = self._then(spec.origin)
            if then and then.is_file():
                return spec_from_file_location(name, then)
        return spec

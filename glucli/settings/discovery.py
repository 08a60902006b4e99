"""Which settings apply to a file: those of the nearest glu.toml or `[tool.glu]`."""

import os
import posixpath
import re
from pathlib import Path

from glucli.errors import refuse_beside
from glucli.formats.text.parsing import decode
from glucli.limits import MAX_CONFIG_BYTES
from glucli.settings.globs import absolute
from glucli.settings.resolved import Flags, Settings
from glucli.sources.local import LocalFile, read_document

NO_FLAGS = Flags()
_MAY_HOLD_SETTINGS = r"tool\W+glu\b|\[\s*tool\s*\]"


class Discovery:
    """Looks settings up for many files, reading each folder once."""

    def __init__(
        self,
        flags: Flags = NO_FLAGS,
        *,
        config: str | os.PathLike[str] | None = None,
        isolated: bool = False,
    ) -> None:
        if isolated:
            refuse_beside("--isolated, which reads no settings", config=config)
        self._flags = flags
        self._fixed = isolated or config is not None
        self._default = (Settings() if config is None else _load(Path(config))).under(flags)
        self._folders: dict[str, Settings] = {}

    def for_path(self, path: str | os.PathLike[str]) -> Settings:
        whole = absolute(path)
        return self.for_folder(whole if os.path.isdir(whole) else posixpath.dirname(whole))

    def for_folder(self, folder: str) -> Settings:
        """Return the settings of the files in a folder, given as an `absolute` path."""
        if self._fixed:
            return self._default
        if folder not in self._folders:
            self._folders[folder] = self._discover(folder)
        return self._folders[folder]

    def _discover(self, folder: str) -> Settings:
        if file := _settings_file(folder):
            return _load(Path(os.path.relpath(file))).under(self._flags)
        parent = posixpath.dirname(folder)
        return self._default if parent in (folder, "") else self.for_folder(parent)


def settings_for(path: str | os.PathLike[str]) -> Settings:
    """Return the settings for one file or folder. A Hub id gets those of the current folder."""
    return Discovery().for_path(path)


def _settings_file(folder: str) -> str | None:
    if os.path.isfile(own := f"{folder}/glu.toml"):
        return own
    if not os.path.isfile(shared := f"{folder}/pyproject.toml"):
        return None
    # Most have no settings of ours. Those are not parsed, and so may even be broken.
    text = decode(LocalFile(shared).read(0, MAX_CONFIG_BYTES), "replace")
    if not re.search(_MAY_HOLD_SETTINGS, text):
        return None
    tool = read_document(os.path.relpath(shared)).data.get("tool")
    return shared if isinstance(tool, dict) and "glu" in tool else None


def _load(path: Path) -> Settings:
    from glucli.settings.loading import load

    return load(path)

"""The settings in force for one file, once files and flags are merged."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

from msgspec import Struct, structs

from glucli.errors import UsageError, suggestion
from glucli.ffn.model import KeyPath
from glucli.ffn.targets import Targets
from glucli.formats.text.document import Document
from glucli.results.common import FailOn
from glucli.rules.catalogue import all_rules
from glucli.settings.code import CodeEntry
from glucli.settings.globs import Glob, absolute

_ALWAYS_SELECTED = ("not-checked", "syntax-error")
"""They say that the selected rules could not run, so only an ignore turns them off."""
_RETIRED = ("weights-not-compared",)
"""Stored settings may name these. They select nothing, since not-checked covers far more."""


class FileIgnore(Struct, frozen=True):
    """One rule selector of one `per-file-ignores` entry."""

    files: Glob
    selector: str
    document: Document
    key: KeyPath


class Flags(Struct, frozen=True):
    """What both a settings file and the command line can say. None leaves a value as it was."""

    select: tuple[str, ...] | None = None
    extend_select: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    targets: Targets = Targets()
    fail_on: FailOn | None = None


class Settings(Struct, frozen=True):
    files: tuple[str, ...] = ()
    """The settings file, after those that it extends."""
    disabled: frozenset[str] = frozenset()
    per_file_ignores: tuple[FileIgnore, ...] = ()
    exclude: tuple[Glob, ...] = ()
    targets: Targets = Targets()
    budget: int | None = None
    fail_on: FailOn = "warning"
    key_names: Mapping[str, str] = {}
    """From a fact, such as d_ff, to the key that holds it in an in-house config."""
    aliases: Mapping[str, str] = {}
    """From an in-house model_type to the known family that it is built like."""
    models: Mapping[str, CodeEntry] = {}
    builders: Mapping[str, CodeEntry] = {}

    def under(self, flags: Flags) -> "Settings":
        disabled = self.disabled
        if flags.select is not None:
            disabled = frozenset(all_rules()) - rules_named((*flags.select, *_ALWAYS_SELECTED))
        return structs.replace(
            self,
            disabled=disabled - rules_named(flags.extend_select) | rules_named(flags.ignore),
            targets=flags.targets.over(self.targets),
            fail_on=flags.fail_on or self.fail_on,
        )

    def excludes(self, path: str) -> bool:
        return any(glob.matches(path) for glob in self.exclude)

    def builder_of(self, file: str) -> CodeEntry | None:
        """Return the last builder whose pattern matches. A settings file is no model's config."""
        if not self.builders or file.endswith(("pyproject.toml", "glu.toml")):
            return None
        entries, path = reversed([*self.builders.values()]), absolute(file)
        return next((each for each in entries if each.configs and each.configs.matches(path)), None)

    def as_written(self) -> dict[str, object]:
        """Return the outcome under the keys of a settings file, for `--show-settings`."""
        ignores: dict[str, list[str]] = {}
        for entry in self.per_file_ignores:
            ignores.setdefault(entry.files.text, []).append(entry.selector)
        return {
            "select": [name for name in all_rules() if name not in self.disabled],
            "ignore": sorted(self.disabled),
            "per-file-ignores": ignores,
            "exclude": [glob.text for glob in self.exclude],
            "tp": _one_or_all(self.targets.tp),
            "ep": _one_or_all(self.targets.ep),
            "quant": _one_or_all(self.targets.quant),
            "group-size": self.targets.group_size,
            "engine": self.targets.engine,
            "budget": self.budget,
            "fail-on": self.fail_on,
            "keys": dict(self.key_names),
            "families": dict(self.aliases),
            "models": {name: entry.code for name, entry in self.models.items()},
            "builders": {name: entry.code for name, entry in self.builders.items()},
        }


def _one_or_all(values: tuple[object, ...]) -> object:
    return list(values) if len(values) > 1 else next(iter(values), None)


def selects(selector: str, rule: str) -> bool:
    """A selector is a rule's name, a pattern such as quant-*, or ALL."""
    wanted = selector.lower().replace("_", "-")
    return wanted == "all" or fnmatchcase(rule, wanted)


def is_retired(selector: str) -> bool:
    return any(selects(selector, name) for name in _RETIRED)


def rules_named(selectors: Iterable[str]) -> frozenset[str]:
    names: set[str] = set()
    for selector in selectors:
        matched = [name for name in all_rules() if selects(selector, name)]
        if not (matched or is_retired(selector)):
            raise UsageError(f"unknown rule {selector!r}; {suggestion(selector, all_rules())}")
        names.update(matched)
    return frozenset(names)

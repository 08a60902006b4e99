"""Lay a config over the files that it names: Hydra's `defaults`, `extends` and other base keys."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import PurePath, PurePosixPath
from typing import Any, get_args

from msgspec import Struct, structs

from glucli.configs.unread import is_about_ffn
from glucli.configs.vocabulary import BASE_KEYS
from glucli.errors import InputError
from glucli.ffn.model import KeyPath, SizeFact
from glucli.formats.text.document import Document, Span
from glucli.formats.text.parsing import EmptyFileError, parse_document
from glucli.limits import MAX_INHERITANCE
from glucli.reading.reading import Doubt, Reading

OpenRelative = Callable[[Document, str], Document | None] | None

_SUFFIXES = (".yaml", ".yml", ".json", ".toml")
_FOLDERS_UP = 4  # A name may count from the folder of all configs, taken to be at most so far up.
_MOST_FILES = 16 * MAX_INHERITANCE
_PACKAGE_LINE = re.compile(r"\A(?:\s*#.*\n)*?\s*# *@package +(\S+)")


class Ancestor(Struct, frozen=True):
    name: str
    document: Document | None
    """None when the file is not there."""
    package: KeyPath = ()
    """Where its keys go."""


class _Default(Struct, frozen=True):
    """An entry of a defaults list: `base`, `model: big` or `override /model@teacher: big`."""

    group: str
    option: str
    package: str | None
    keywords: tuple[str, ...]
    home: str
    """Its group, counted from the folder of all configs."""
    is_choice: bool = False

    @property
    def slot(self) -> str:
        """What an override names to replace it. A plain file name is no choice, and has none."""
        return f"{self.home}@{self.package}" if self.is_choice else ""


def find_near(open_relative: OpenRelative, near: Document, name: str) -> Document | None:
    """Open a config beside another, or in one of the folders above it."""
    if PurePath(name).is_absolute() or not name.isprintable():
        return None
    found = (_open_parent(open_relative, near, "../" * up + name) for up in range(_FOLDERS_UP))
    return next(filter(None, found), None)


def _open_parent(open_relative: OpenRelative, near: Document, name: str) -> Document | None:
    """An empty YAML file is a valid parent, which sets nothing."""
    try:
        return open_relative(near, name) if open_relative else None
    except EmptyFileError as empty:
        if name.endswith(".json"):
            raise
        return parse_document(empty.file, b"\n")


def layers_of(document: Document, open_relative: OpenRelative) -> list[Ancestor]:
    """Return the file and all that it inherits, the weakest first."""
    composer = _Composer(document, open_relative)
    layers = list(composer.layers(document, (), ()))
    # An override may stand in a file that comes after the choice that it replaces.
    return list(composer.layers(document, (), ())) if composer.chosen else layers


class _Composer:
    def __init__(self, top: Document, open_relative: OpenRelative) -> None:
        self.top = top
        self.open_relative = open_relative
        self.opened = 0
        self.slots: set[str] = set()
        self.chosen: dict[str, str] = {}
        """The option that an override puts in each slot."""

    def layers(
        self, document: Document, at: KeyPath, above: tuple[str, ...], home: str = ""
    ) -> Iterator[Ancestor]:
        self.opened += 1
        if document.file in above:
            raise InputError(self.top.file, f"inherits from itself, through {above[-1]}")
        if len(above) > MAX_INHERITANCE or self.opened > _MOST_FILES:
            raise InputError(self.top.file, "inherits from more files than glu's limit")
        above = (*above, document.file)
        for name in _bases(document.data):
            parent = self._find(document, name)
            yield from self.layers(parent, at, above) if parent else [Ancestor(name, None, at)]
        entries = list(_defaults(document.data, home))
        overrides = [entry for entry in entries if "override" in entry.keywords]
        self.chosen = {entry.slot: entry.option for entry in overrides} | self.chosen
        own: list[Ancestor] = []
        itself = [Ancestor(document.file, document, at)]
        for entry in (entry for entry in entries if "override" not in entry.keywords):
            self.slots.add(entry.slot)
            is_self = entry.option == "_self_"
            own += itself if is_self else self._included(entry, document, at, above)
        for entry in overrides:  # As in an experiment's file, whose main config is not in sight.
            if entry.slot not in self.slots:
                yield from self._included(entry, document, at, above)
        yield from own
        if all(entry.option != "_self_" for entry in entries):
            yield from itself

    def _included(
        self, entry: _Default, near: Document, at: KeyPath, above: tuple[str, ...]
    ) -> Iterator[Ancestor]:
        group = entry.group.strip("/")
        option = self.chosen.get(entry.slot, entry.option) if entry.slot else entry.option
        if option == "None" or group.partition("/")[0] == "hydra":
            return
        name = f"{group}/{option}".lstrip("/")
        parent = self._find(near, name)
        header = _PACKAGE_LINE.match(parent.text[:2000]) if parent else None
        if entry.package is None and header and header[1] != "_group_":
            at = _package((), header[1])
        else:
            at = _package(at, group if entry.package is None else entry.package)
        if parent:
            yield from self.layers(parent, at, above, entry.home)
        elif "optional" not in entry.keywords:
            yield Ancestor(name, None, at)

    def _find(self, near: Document, name: str) -> Document | None:
        own = PurePath(near.file).suffix
        return find_near(self.open_relative, near, name if name.endswith(_SUFFIXES) else name + own)


def _package(at: KeyPath, written: str) -> KeyPath:
    names = [name for name in re.split("[./]", written) if name not in ("", "_here_")]
    return tuple(names[1:]) if names[:1] == ["_global_"] else (*at, *names)


def _bases(data: Mapping[str, Any]) -> Iterator[str]:
    for key in BASE_KEYS:
        value = data.get(key)
        for name in value if isinstance(value, list) else [value]:
            # The plainer keys have other uses, such as base: 10000 or parent: run-7.
            if isinstance(name, str) and (name.endswith(_SUFFIXES) or key in BASE_KEYS[:2]):
                yield name


def _defaults(data: Mapping[str, Any], home: str) -> Iterator[_Default]:
    def absolute(group: str) -> str:
        return str(PurePosixPath("/", home, group))

    entries = data.get("defaults")
    for entry in entries if isinstance(entries, list) else ():
        if isinstance(entry, str):
            path, at, package = entry.partition("@")
            group, _, option = path.rpartition("/")
            yield _Default(group, option, package if at else None, (), absolute(group))
        elif isinstance(entry, Mapping) and len(entry) == 1:
            [(key, options)] = entry.items()
            *keywords, path = str(key).split() or [""]
            group, at, package = path.partition("@")
            for each in options if isinstance(options, list) else [options]:
                written = (group, str(each), package if at else None, tuple(keywords))
                yield _Default(*written, absolute(group), is_choice=True)


def merged(document: Document, layers: Sequence[Ancestor]) -> Document:
    """Return the document with the keys of all its layers, each located where it is set."""
    present = [(layer.package, layer.document) for layer in layers if layer.document]
    data: Any = {}
    for package, each in present:
        values: Any = each.data
        for key in reversed(package):
            values = {key: values}
        data = _over(data, values)

    def locate(path: KeyPath) -> Span | None:
        for package, each in reversed(present):
            if path[: len(package)] == package and _has(each.data, inner := path[len(package) :]):
                return each.locate(inner)
        return None

    return structs.replace(document, data=data, locate=locate)


def _over(weak: object, strong: object) -> object:
    if not (isinstance(weak, Mapping) and isinstance(strong, Mapping)):
        return weak if strong == "???" and weak is not None else strong
    return {**weak, **{key: _over(weak.get(key), value) for key, value in strong.items()}}


def _has(value: object, path: KeyPath) -> bool:
    for key in path:
        if isinstance(value, list):
            return True  # A list is replaced whole.
        if not isinstance(value, Mapping) or key not in value:
            return False
        value = value[key]
    return True


def doubts_about_missing(layers: Sequence[Ancestor], reading: Reading) -> Iterator[Doubt]:
    """A file that is not there matters if its keys would land in or around the model's."""
    blocks = [block for _, block in reading.model.blocks()] if reading.model else []
    places = {each.key[:-1] for block in blocks for each in block.evidence.values() if each.key}
    facts: tuple[SizeFact, ...] = get_args(SizeFact)
    unwritten = tuple(fact for fact in facts if any(not block.key_of(fact) for block in blocks))
    for position, layer in enumerate(layers):
        if layer.document is None and any(_touches(layer.package, place) for place in places):
            is_weakest = all(earlier.document is None for earlier in layers[:position])
            yield Doubt(
                f"it takes values from {layer.name}, which is not there",
                "keep that file beside this one, or write the FFN's keys here",
                about=unwritten if is_weakest else None,
            )


def _touches(package: KeyPath, place: KeyPath) -> bool:
    around = package == place[: len(package)]
    return around or (package[:-1] == place and is_about_ffn(str(package[-1])))

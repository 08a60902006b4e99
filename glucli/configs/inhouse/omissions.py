"""What a reading by the usual names of keys can't vouch for."""

from collections.abc import Iterator, Mapping, Sequence

from glucli.configs.inhouse.sections import Entry, entries_of, match
from glucli.configs.inhouse.towers import TowerKeys
from glucli.configs.keys import dotted, shown
from glucli.configs.options import Options
from glucli.configs.unread import ASK_THE_CODE, names_a_tower, tower_left_out
from glucli.configs.vocabulary import NAMES
from glucli.formats.text.document import Document
from glucli.reading.reading import Doubt


def unseen_code(document: Document) -> Doubt:
    data, guess = document.data, "so it went by the usual meaning of the keys"
    subject = f"model_type {shown(data['model_type'])}" if "model_type" in data else "this file"
    if "model_type" in data and "transformers_version" in data and "auto_map" not in data:
        from glucli.configs.transformers.declared import tabled_version

        what = f"{subject} is not in glu's tables of transformers {tabled_version()}, {guess}"
        how = "run `glu audit --build` on it with a transformers that has it, or audit a checkpoint"
        return Doubt(what, how, about=())
    return Doubt(f"glu has not seen the code behind {subject}, {guess}", ASK_THE_CODE, about=())


def left_out(keys: Options, towers: Sequence[TowerKeys]) -> Iterator[Doubt]:
    """Name the sections, around those that were read, that seem to be towers too."""
    paths = (path for t in towers for path in (t.path, *(e.path for e in t.facts.values())))
    read = {path[:depth] for path in paths for depth in range(len(path) + 1)}
    for section in map(keys.at, sorted(read, key=str)):
        for key, value in section.values.items():
            path = (*section.path, key)
            named = names_a_tower(key, value) and not _is_counted(key, towers)
            if path not in read and (named or _has_layers(value)):
                yield tower_left_out(dotted(path))


def _is_counted(key: str, towers: Sequence[TowerKeys]) -> bool:
    """A key such as vision_tower_name may only label a tower whose sizes stand elsewhere."""
    word = key.replace("mm_", "").partition("_")[0]
    return any(word in str(tower.path[-1:]) for tower in towers[:9])


def _has_layers(value: object) -> bool:
    """Say whether a section has attention layers, or a known type of model, of its own."""
    if not isinstance(value, Mapping):
        return False
    if isinstance(model_type := value.get("model_type"), str):
        from glucli.configs.transformers.registry import family_named

        if family_named(model_type):
            return True
    names = {fact: NAMES[fact] for fact in ("layers", "heads")}
    return len(match(entries_of(Entry((), value)), names)) == len(names)

"""Look up what an in-house config states about one tower, under whichever keys it uses."""

import re
from collections.abc import Mapping

from glucli.configs.inhouse.towers import TowerKeys
from glucli.configs.keys import as_number, shown
from glucli.configs.options import Found, Options
from glucli.ffn.model import Evidence
from glucli.limits import MAX_WIDTH
from glucli.wording import bare

NO_KEY = "\0"
_LEFT_TO_THE_CODE = {"auto", "none", "null", "default", "-1", ""}
_MEANT_AS_A_NUMBER = r"[^\W_]+|\d\d?,\d{3}"  # 16k and 16,384 are mistakes, and not formulas.


class TowerFacts:
    def __init__(self, keys: Options, tower: TowerKeys) -> None:
        self.keys, self.path, self.entries = keys, tower.path, tower.facts
        paths = {entry.path[:-1] for entry in tower.facts.values()}
        self._sections = {path: keys.at(path) for path in paths}

    def key(self, fact: str) -> tuple[Options, str]:
        """Return the mapping that holds a fact, and its name there."""
        if entry := self.entries.get(fact):
            return self._sections[entry.path[:-1]], str(entry.path[-1])
        return self.keys, NO_KEY

    def has(self, fact: str) -> bool:
        if fact not in self.entries:
            return False
        keys, name = self.key(fact)
        return keys.given(name) and str(keys.peek(name)).lower() not in _LEFT_TO_THE_CODE

    def size(self, fact: str, least: int = 1, most: int = MAX_WIDTH) -> Found[int]:
        if not self.has(fact):
            return Found(None, Evidence("the file does not say"))
        keys, name = self.key(fact)
        value = keys.peek(name)
        is_formula = isinstance(value, str) and not re.fullmatch(_MEANT_AS_A_NUMBER, value)
        is_formula = is_formula and as_number(value) is None
        if is_formula or isinstance(value, list | Mapping):
            what = f"{name} is {shown(value)}, which is left to the code"
            keys.doubt(what, "write the number", about=())
            return Found(None, keys.evidence(name))
        return keys.sized(name, least=least, most=most)

    def flag(self, fact: str) -> Found[bool] | None:
        if fact not in self.entries:
            return None
        keys, name = self.key(fact)
        is_flag = str(keys.peek(name)).lower() in ("true", "false", "yes", "no", "1", "0")
        return keys.flagged(name) if is_flag else None

    def family(self) -> str | None:
        """Return the class of transformers that the section is handed to, if it has a gate."""
        keys, name = self.key("d_model")
        if not keys.written("model_type", "_target_"):
            return None
        from glucli.configs.transformers.registry import family_named

        named = str(keys.peek("model_type", "_target_")).rpartition(".")[2]
        family = bare(named).removesuffix("config")
        known = family_named(family) if name == "hidden_size" else None
        return family if known and known.ffns and known.ffns[0].gated is True else None

    def uses_metas_rule(self) -> bool:
        tuned = self.has("multiple_of") or self.has("multiplier")
        return tuned and not self.has("d_ff") and not self.has("ratio")

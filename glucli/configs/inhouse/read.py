"""Infer the FFN from a config whose code glu has not seen, by the usual names of keys."""

import re
from collections.abc import Mapping
from fractions import Fraction

from msgspec import structs

from glucli.configs.asides import (
    HeadCounts,
    Keyed,
    count_setting,
    dtype_setting,
    heads_at,
    routing_of,
)
from glucli.configs.inhouse.nested import named_like, read_nested
from glucli.configs.inhouse.omissions import left_out, unseen_code
from glucli.configs.inhouse.sections import Entry, Names, entries_of, match
from glucli.configs.inhouse.towers import MOST_TOWERS, TowerKeys, find_towers
from glucli.configs.keys import as_number, shown
from glucli.configs.layering import StatedExperts, StatedFfn, blocks_of, from_layer, reading_of
from glucli.configs.options import Found, Options, derived, fixed
from glucli.configs.unread import doubt_about, is_about_ffn
from glucli.configs.vocabulary import KV_HEADS, ROUTING_NAMES, TOWER_PREFIXES, fact_named
from glucli.errors import InputError
from glucli.ffn.model import (
    Block,
    Evidence,
    KeyPath,
    Routing,
    Stack,
    StackKind,
    fold,
    known_product,
)
from glucli.ffn.sizing import DEFAULT_MULTIPLE, gated_width, meta_keys, ratio_for, round_up
from glucli.ffn.variants import SWIGLU, Kind, kind_named
from glucli.ffn.words import TOWER_SECTIONS
from glucli.formats.text.document import Document
from glucli.limits import MAX_EXPERTS, MAX_LAYERS, MAX_WIDTH
from glucli.reading.reading import Reading
from glucli.wording import bare

_NO_KEY = "\0"
_LEFT_TO_THE_CODE = {"auto", "none", "null", "default", "-1", ""}
_MEANT_AS_A_NUMBER = r"[^\W_]+|\d\d?,\d{3}"  # 16k and 16,384 are mistakes, and not formulas.
_WRITE_THE_WIDTH = "write the width itself as d_ff, or see what the code builds with --build"
_LLAMA_KEYS = ("rms_norm_eps", "num_key_value_heads")
_LLAMA_ACTIVATIONS = ("silu", "gelu_tanh")
_SWITCHES: Mapping[str, Kind] = {"swiglu": SWIGLU, "geglu": (True, "gelu")}
_SCALING = re.compile("(?i)(?:ffn?|mlp|glu|intermediate).*(?:scale|ratio|mult|factor|div)")
_LAYER_LISTS = re.compile("(?i)block|layer|mlp|ffn")
_FRACTION = re.compile(r" *(\d{1,9}(?:\.\d{1,9})?) */ *([1-9]\d{0,8}) *")


def read_inhouse(
    document: Document, key_names: Mapping[str, str], aliases: Mapping[str, str] = {}
) -> Reading | None:
    towers = find_towers(document.data, key_names)
    if not towers:
        return None
    if len(towers) > MOST_TOWERS:
        raise InputError(document.file, f"lists more models than glu's limit of {MOST_TOWERS:,}")
    keys = Options(document)
    keys.doubts.append(unseen_code(document))
    readers = [_TowerReader(keys, tower) for tower in towers]
    stacks = _stacks(readers, aliases)
    keys.doubts.extend(left_out(keys, towers))
    if sum(s.kind == "text" and not s.name.startswith(("enc", "dec")) for s in stacks) > 1:
        keys.doubt(
            f"{len(stacks)} sections hold sizes, and are added up as towers of one model",
            "if they are alternatives, read each one's own figures",
            about=(),
        )
    if "architectures" in document.data or "auto_map" in document.data:
        # A released model's own code decides which of its keys are read, and how.
        keys.problems[:] = [structs.replace(remark, severity="note") for remark in keys.problems]
    first = readers[0]
    return reading_of(
        keys,
        "in-house",
        *stacks,
        family=first.family(),
        tp=_common_ranks(keys, readers, "tp"),
        ep=_common_ranks(keys, readers, "ep"),
        dtype=dtype_setting(*first.key("dtype")),
    )


def _common_ranks(keys: Options, readers: "list[_TowerReader]", fact: str) -> Keyed | None:
    """A file has one target, so sections that each name their own ranks give it none."""
    counts = [count_setting(*reader.key(fact)) for reader in readers]
    if len({count[1] for count in counts if count}) < 2:
        return counts[0]
    what = "its sections are split over different numbers of ranks, so none was checked"
    keys.doubt(what, f"give each model its own file, or pass --{fact}", about=())
    return None


def _stacks(readers: "list[_TowerReader]", aliases: Mapping[str, str]) -> list[Stack]:
    """Name each tower by the part of its path that sets it apart, the language model first."""
    paths = [[str(key) for key in reader.tower.path] for reader in readers]
    common = next((i for i, keys in enumerate(zip(*paths, strict=False)) if len({*keys}) > 1), None)
    start = min(map(len, paths)) if common is None else common
    stacks: list[Stack] = []
    by_layer: dict[KeyPath, list[_TowerReader]] = {}
    for reader in readers:
        if reader.own_layer() is not None:
            by_layer.setdefault(reader.tower.path[:-1], []).append(reader)
    for reader, path in zip(readers, paths, strict=True):
        layers = by_layer.get(reader.tower.path[:-1], []) if reader.own_layer() is not None else []
        if layers and reader is not layers[0]:
            continue
        words = bare("".join(path))
        kinds = (kind for kind, marks in TOWER_SECTIONS.items() if any(m in words for m in marks))
        kind: StackKind = next(kinds, "text")
        name = (
            ".".join(path[start : -1 if layers else None])
            .removesuffix("_config")
            .removesuffix("_cfg")
            or kind
        )
        if known := read_nested(reader.keys.document, reader.tower, aliases):
            stacks += named_like(Stack(name, kind, ()), known)
            reader.keys.doubts.extend(known.doubts)
        else:
            blocks = _layer_by_layer(layers) if layers else reader.blocks()
            stacks.append(Stack(name, kind, blocks, *reader.heads()))
            reader.doubt_unread()
    return sorted(stacks, key=lambda stack: stack.kind != "text")


def _layer_by_layer(readers: "list[_TowerReader]") -> tuple[Block, ...]:
    return fold(
        structs.replace(block, layers=(layer,))
        for reader in readers
        if (layer := reader.own_layer()) is not None
        for block in reader.blocks()
        if layer in (block.layers or ())
    )


def _names_beside(keys: Options, names: Names) -> dict[str, str]:
    """Return this mapping's key for each of these facts that it states."""
    facts = match(entries_of(Entry((), keys.values)), names)
    return {fact: str(entry.path[0]) for fact, entry in facts.items()}


class _TowerReader:
    def __init__(self, keys: Options, tower: TowerKeys) -> None:
        self.keys = keys
        self.tower = tower
        paths = {entry.path[:-1] for entry in tower.facts.values()}
        self._sections = {path: keys.at(path) for path in paths}

    def key(self, fact: str) -> tuple[Options, str]:
        """Return the mapping that holds a fact, and its name there."""
        if entry := self.tower.facts.get(fact):
            return self._sections[entry.path[:-1]], str(entry.path[-1])
        return self.keys, _NO_KEY

    def has(self, fact: str) -> bool:
        if fact not in self.tower.facts:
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
            keys.doubt(
                f"{name} is {shown(value)}, which is left to the code", "write the number", ()
            )
            return Found(None, keys.evidence(name))
        return keys.sized(name, least=least, most=most)

    def own_layer(self) -> int | None:
        """Return its place in a list that has an entry for each layer of the model around it."""
        path, (keys, name) = self.tower.path, self.key("layers")
        if not (path and isinstance(path[-1], int)) or keys.path[: len(path)] == path:
            return None
        entries = self.keys.at(path[:-2]).values.get(str(path[-2])) if len(path) > 1 else None
        is_each = isinstance(entries, list) and len(entries) == as_number(keys.peek(name))
        return path[-1] if is_each and _LAYER_LISTS.search(str(path[-2])) else None

    def flag(self, fact: str) -> Found[bool] | None:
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

    def heads(self) -> HeadCounts:
        keys, name = self.key("heads")
        # A prefixed count, such as vision_heads, is of another tower than the keys beside it.
        kv_names = _names_beside(keys, {"kv": KV_HEADS}) if fact_named(name) else {}
        return heads_at(keys, name), heads_at(keys, kv_names.get("kv", _NO_KEY))

    def doubt_unread(self) -> None:
        """Name the keys beside its sizes that speak of the FFN, and have no usual meaning."""
        section, _ = self.key("d_model")
        taken = {key for entry in self.tower.facts.values() for key in entry.path}
        taken |= self.keys.asked.get(section.path, set())
        stated = (key for key, value in section.values.items() if value and key not in taken)
        own = (key for key in stated if not bare(key).startswith(TOWER_PREFIXES))
        if strangers := [key for key in own if is_about_ffn(key) and not fact_named(key)]:
            doubt = doubt_about(strangers, "this file's code")
            # Only a number can rescale a width that is written out. A switch may move its layers.
            scales = any(
                _SCALING.search(k[:99]) and as_number(section.values[k]) for k in strangers
            )
            about = ("d_ff",) if scales else doubt.about or ("layers",)
            self.keys.doubt(doubt.what, doubt.how_to_know, about)

    def blocks(self) -> tuple[Block, ...]:
        least = 0 if self.tower.path[-1:] in (("encoder",), ("decoder",)) else 1
        d_model, depth = self.size("d_model"), self.size("layers", least, MAX_LAYERS)
        keys, name = self.key("heads")
        if d_model.value and d_model.value == keys.peek(name) == depth.value:
            what = f"its width, heads and depth are all {depth.value}, which stands in for sizes"
            keys.doubt(what, "audit the model's own config", about=())
            d_model = Found(None, d_model.evidence)
        keys, name = self.key("d_ff")
        if not isinstance(widths := keys.values.get(name), list):
            ffn = self._ffn(d_model, self._width(d_model.value))
            return blocks_of(ffn, depth, self._experts(ffn))
        blocks: list[Block] = []
        for layer, width in enumerate(widths):
            evidence = Evidence(f"{name}[{layer}] = {shown(width)}", (*keys.path, name, layer))
            ffn = self._ffn(d_model, Found(keys.whole(width, (name, layer), least=0), evidence))
            if ffn.d_ff.value != 0:
                blocks.append(ffn.block((layer,), {"layers": depth.evidence}))
        return fold(blocks)

    def _ffn(self, d_model: Found[int], d_ff: Found[int]) -> StatedFfn:
        gated, activation = self._named_kind()
        if gated.value is None:
            gated = self._guess_gating(activation, d_ff.value != known_product(4, d_model.value))
        kind: Found[Kind] = Found((gated.value, activation.value), activation.evidence)
        biased = self.flag("biases") or fixed(False, "no key mentions biases, so none are counted")
        return StatedFfn(d_model, d_ff, kind, biased, gated.evidence)

    def _named_kind(self) -> tuple[Found[bool], Found[str]]:
        """Take the gating and the activation, each from the first key that tells."""
        gates: list[Found[bool]] = []
        activations: list[Found[str]] = []
        for (gated, activation), evidence in self._statements():
            gates += [Found(gated, evidence)] if gated is not None else []
            activations += [Found(activation, evidence)] if activation else []
        gates += filter(None, [self.flag("gated")])
        if len({gate.value for gate in gates}) > 1:
            clash = " and ".join(gate.evidence.text for gate in gates)
            what = f"{clash} disagree on the gate; the first was taken"
            self.keys.doubt(what, "make them agree", ("gated",))
        keys, name = self.key("activation")
        silent = keys.evidence(name) if name in keys else Evidence("no key names the activation")
        return (*gates, Found(None, silent))[0], (*activations, Found(None, silent))[0]

    def _statements(self) -> list[tuple[Kind, Evidence]]:
        statements = [
            (kind, switch.evidence)
            for fact, kind in _SWITCHES.items()
            if (switch := self.flag(fact)) and switch.value
        ]
        if (quick := self.flag("quick_gelu")) and quick.value:  # As open_clip has it.
            statements.append(((None, "quick_gelu"), quick.evidence))
        for keys, name in map(self.key, filter(self.has, ("variant", "activation"))):
            if not isinstance(word := keys.raw(name), str):
                continue
            if kind := kind_named(word):
                # As a type of layer, "glu" names the structure and not the sigmoid.
                structure_only = kind == (True, "sigmoid") and name == self.key("variant")[1]
                statements.append(((True, None) if structure_only else kind, keys.evidence(name)))
            else:
                message = f"{name} is {shown(word)}, which glu does not know as an activation"
                advice = "check the spelling; glu reads names such as swiglu, geglu, gelu and relu"
                keys.remark("activation-unknown", (name,), message, advice, severity="note")
        if not statements and self._uses_metas_rule():
            statements.append((SWIGLU, Evidence("Meta's sizing keys suggest SwiGLU")))
        return statements

    def _guess_gating(self, activation: Found[str], unlike_4d: bool) -> Found[bool]:
        switched_off = [flag for fact in _SWITCHES if (flag := self.flag(fact))]
        if switched_off:
            return switched_off[0]
        if family := self.family():
            return Found(True, Evidence(f"{family} has a gate"))
        # Nearly every model with Llama's keys has its gate, but one at 4d may well not.
        like_llama = self._has_llamas_keys()
        if like_llama and unlike_4d and activation.value in _LLAMA_ACTIVATIONS:
            what = "no key says whether the FFN is gated, but Llama's key names suggest so"
            self.keys.doubt(what, "audit a checkpoint, or the code with --build", ("gated",))
            return Found(True, Evidence("Llama's key names suggest a gate"))
        if activation.value not in (None, "silu") and not like_llama:
            return Found(False, Evidence("no key adds a gate"))
        self.keys.doubt(
            "no key says whether the FFN is gated"
            + (f", and {activation.value} is used both ways" if activation.value else ""),
            "write activation: swiglu, or gated: true or false",
            about=(),
        )
        return Found(None, Evidence("the file does not say"))

    def _has_llamas_keys(self) -> bool:
        section, name = self.key("activation")
        return name.startswith("hidden_act") and bool(section.written(*_LLAMA_KEYS))

    def _uses_metas_rule(self) -> bool:
        tuned = self.has("multiple_of") or self.has("multiplier")
        return tuned and not self.has("d_ff") and not self.has("ratio")

    def _width(self, d_model: int | None) -> Found[int]:
        if self.has("d_ff") or d_model is None:
            return self.size("d_ff")
        multiple = self.size("multiple_of").value
        if self.has("ratio"):
            self._doubt_ratio()
            return self._width_by_ratio(d_model, multiple)
        if self._uses_metas_rule():
            what = "no key gives the FFN's width, so Meta's rule is taken to work it out"
            self.keys.doubt(what, _WRITE_THE_WIDTH, ("d_ff",))
            return self._width_by_metas_rule(d_model, multiple or DEFAULT_MULTIPLE)
        if not self.has("expert_d_ff"):
            self.keys.doubt(
                "no key gives the FFN's width",
                "write d_ff in the file, or name your own key in glu's settings",
                about=(),
            )
        return self.size("d_ff")

    def _doubt_ratio(self) -> None:
        """Code that has a gate often takes two thirds of the product, or rounds it."""
        gated, activation = self._named_kind()
        plain = gated.value is False or (not gated.value and activation.value not in (None, "silu"))
        if not plain:
            what = f"the width is taken to be {self.key('ratio')[1]} × d, which code with a gate "
            self.keys.doubt(what + "often shrinks or rounds", _WRITE_THE_WIDTH, ("d_ff",))

    def _width_by_ratio(self, d_model: int, multiple: int | None) -> Found[int]:
        keys, name = self.key("ratio")
        written, source = keys.raw(name), keys.evidence(name)
        ratio: float | Fraction | None = None
        if fraction := _FRACTION.fullmatch(str(written)):
            ratio = Fraction(fraction[1]) / int(fraction[2])
        elif as_number(written) is not None:
            ratio = keys.number(name)
        elif written is not None:
            keys.doubt(f"{name} is {shown(written)}, which is left to the code", "write it out", ())
        if not ratio:
            return Found(None, source)
        width = keys.whole(round_up(int(d_model * ratio), multiple or 1), (name,))
        formula = f"{source.text} × {d_model}"
        formula += f", rounded up to {multiple}" if multiple else ""
        return derived(width, formula, source, lambda d_ff: {name: ratio_for(d_model, d_ff)})

    def _width_by_metas_rule(self, d_model: int, multiple: int) -> Found[int]:
        keys, name = self.key("multiplier" if self.has("multiplier") else "multiple_of")
        scale = keys.number(name) if self.has("multiplier") else 1
        width = gated_width(d_model, scale=scale, multiple_of=multiple) if scale else None

        def rewrite(d_ff: int) -> dict[str, object]:
            names = "multiple_of", "ffn_dim_multiplier"
            return dict(zip(names, meta_keys(d_model, d_ff, multiple), strict=True))

        formula = f"Meta's rule, with {keys.evidence(name).text}"
        return derived(width or None, formula, keys.evidence(name), rewrite)

    def _experts(self, dense: StatedFfn) -> StatedExperts | None:
        count = self.size("experts", 0, MAX_EXPERTS)
        switched_off = (switch := self.flag("moe")) and switch.value is False
        if switched_off or not self.has("experts") or count.value in (0, 1):
            return None
        ffn = dense
        if self.has("expert_d_ff"):
            ffn = structs.replace(dense, d_ff=self.size("expert_d_ff"))
        keys, name = self.key("layer_types")
        in_layer = from_layer(self.size("dense_layers", 0).value)
        if isinstance(types := keys.peek(name), list):
            in_layer = {layer for layer, kind in enumerate(types) if kind != "dense"}.__contains__
        section, _ = self.key("experts")
        routing = routing_of(section, Routing(), **_names_beside(section, ROUTING_NAMES))
        return StatedExperts(ffn, count, self._top_k(), in_layer, self._shared(ffn), routing)

    def _top_k(self) -> Found[int]:
        keys, name = self.key("top_k")
        sampling = any(key in keys for key in ("temperature", "top_p", "do_sample"))
        if bare(name) == "topk" and sampling:
            return Found(None, Evidence("the file does not say"))
        return self.size("top_k")

    def _shared(self, expert: StatedFfn) -> StatedFfn | None:
        width, count = self.size("shared_d_ff", 0), self.size("shared_experts", 0)
        if not width.value and count.value:
            formula = f"{count.evidence.text} times the width of an expert"
            width = Found(known_product(count.value, expert.d_ff.value), Evidence(formula))
        return structs.replace(expert, d_ff=width) if width.value and count.value != 0 else None

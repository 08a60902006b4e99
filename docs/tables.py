"""The manual's tables that copy the code. A page asks for one by its function's name."""

import inspect
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

import yaml

from glucli import limits as limit_values
from glucli.configs.frameworks.registry import HOMES, framework_named
from glucli.configs.transformers.registry import all_families
from glucli.configs.transformers.totals import count
from glucli.ffn import ggml
from glucli.ffn.activations import ACTIVATIONS
from glucli.ffn.devices import HARDWARE
from glucli.ffn.engines import ENGINES, Deployer, Ranks
from glucli.ffn.memory import OPTIMIZERS
from glucli.ffn.quantization import FORMATS
from glucli.ffn.schemes import SCHEMES, Placement, Requirement, Scheme
from glucli.ffn.variants import VARIANTS
from glucli.settings.schema import KeyNames, SettingsFile

TABLES: dict[str, Callable[[], str]] = {}


def generated(write: Callable[[], str]) -> Callable[[], str]:
    TABLES[write.__name__] = write
    return write


def table(header: tuple[str, ...], rows: Iterable[tuple[object, ...]]) -> str:
    def line(cells: Iterable[object]) -> str:
        return "| " + " | ".join(str(cell).replace("|", r"\|") for cell in cells) + " |"

    return "\n".join((line(header), "|---" * len(header) + "|", *map(line, rows)))


def names(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def folded(rows: Iterable[tuple[object, ...]]) -> list[tuple[object, ...]]:
    """Join the rows that differ only in their name."""
    alike = defaultdict(list)
    for name, *rest in rows:
        alike[tuple(rest)].append(name)
    return [(names(group), *rest) for rest, group in alike.items()]


@generated
def variants() -> str:
    rows = (
        (title, names(name for name, each in VARIANTS.items() if each.gated == gated))
        for title, gated in (("Plain", False), ("Gated", True))
    )
    return table(("Structure", "`--variant`"), rows)


@generated
def activations() -> str:
    return f"{names(ACTIVATIONS)}."


@generated
def devices() -> str:
    rows = ((name, each.gigabytes, f"{each.bandwidth:,g}") for name, each in HARDWARE.items())
    return table(("`--device`", "GiB", "GB/s"), folded(rows))


@generated
def optimizers() -> str:
    rows = (
        (name, "4(d + f) a matrix" if each.factored else f"{4 * each.moments:.3g} a parameter")
        for name, each in OPTIMIZERS.items()
    )
    return table(("`--optimizer`", "State in bytes"), folded(rows))


@generated
def roundings() -> str:
    rules = ((name, framework_named(name).rounding) for name in sorted(HOMES))
    rows = ((name, each.rule, each.width(4096, gated=True)) for name, each in rules)
    return table(("`--framework`", "Gated width", "At d = 4096"), folded(rows))


def _pieces(engine: Deployer) -> str:
    formulas = {1: "1", 12: "tp", 4: "tp / ep", 5: "its expert tensor-parallel size"}
    alone, beside = (formulas[engine.expert_pieces(Ranks(12, ep, 5))] for ep in (1, 3))
    return alone if alone == beside else f"{alone}; with `--ep`, {beside}"


def _also(engine: Deployer) -> str:
    words = {
        "vocabulary": f"tp divides the vocabulary, padded to {engine.vocabulary_multiple}",
        "experts": "tp divides the experts",
        "d_model": "tp divides `d_model`",
    }
    needs = [words[what] for what in engine.splits if what not in ("heads", "kv_heads")]
    return "; ".join(needs + ["ep divides tp"] * engine.ep_within_tp)


@generated
def engines() -> str:
    header = ("`--engine`", "Copies key-value heads", "Pieces of each routed expert", "Also needs")
    rows = (
        (f"`{name}`", "yes" if each.copies_kv_heads else "no", _pieces(each), _also(each))
        for name, each in ENGINES.items()
    )
    return table(header, rows)


def _demand(need: Requirement) -> str:
    sizes = {"`d_model`": need.d_model, "the share" if need.per_rank else "`d_ff`": need.d_ff}
    subjects = defaultdict(list)
    for size, multiple in sizes.items():
        if multiple > 1:
            subjects[multiple].append(size)
    divides = (f"{n} must divide {' and '.join(each)}" for n, each in subjects.items())
    return f"{' and '.join(divides)}, or {need.consequence}."


def _demands(scheme: Scheme, routed: bool) -> str:
    on_two_ranks = Placement(scheme.group, 4096, True, routed, 2, "vllm")
    return "<br>".join(map(_demand, scheme.needs(on_two_ranks)))


@generated
def schemes() -> str:
    rows = []
    for name, scheme in SCHEMES.items():
        if scheme.runtime != "llama.cpp":
            dense, routed = (_demands(scheme, routed) for routed in (False, True))
            rows.append((name, dense, "The same" if routed == dense else routed))
    return table(("`--quant`", "Dense FFNs", "Routed experts"), folded(rows))


@generated
def ggml_types() -> str:
    rows = (
        (name.lower(), block, ggml.fallback_type(name, block // 2) or "unknown")
        for name, block in ggml.BLOCKS.items()
        if block > 1 and SCHEMES[name.lower()].runtime == "llama.cpp"
    )
    types = table(("`--quant`", "Block", "Falls back to"), folded(rows))
    return f"{types}\n\nThe presets are {names(map(str.lower, ggml.PRESETS))}."


@generated
def formats() -> str:
    rows = (
        (name, names(filter(None, [each.scheme])), "yes" if each.decoder else "no")
        for name, each in FORMATS.items()
        if name not in ("unknown", "narrow-float")
    )
    return table(("Format", "Widths are judged as", "Values are decoded"), folded(rows))


@generated
def model_types() -> str:
    counted = {name for bodies in count.tables() for name in bodies}
    others = all_families().keys() - counted
    return (
        f"## With a total ({len(counted)})\n\n{names(sorted(counted))}\n\n"
        f"## FFNs only ({len(others)})\n\n{names(sorted(others))}"
    )


@generated
def settings() -> str:
    keys = f"Your own names for an in-house config's {names(KeyNames.model_fields)}."
    fields = SettingsFile.model_fields.values()
    return table(("Key", "Meaning"), ((f"`{f.alias}`", f.description or keys) for f in fields))


@generated
def limits() -> str:
    source = inspect.getsource(limit_values)
    found = dict(re.findall(r"^(MAX_\w+) = .*?  # (.+)\.$", source, re.M))
    rows = (
        (found[name], f"{value:,}")
        for name, value in vars(limit_values).items()
        if name.startswith("MAX_")
    )
    return table(("What", "At most"), rows)


@generated
def action_inputs() -> str:
    action = yaml.safe_load((Path(__file__).parents[1] / "action.yml").read_text(encoding="utf-8"))
    rows = (
        (f"`{name}`", each["description"], names(filter(None, [each["default"]])))
        for name, each in action["inputs"].items()
    )
    return table(("Input", "Meaning", "Default"), rows)

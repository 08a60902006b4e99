"""Teach a topic, or show a rule's page."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from glucli.errors import choose
from glucli.ffn.activations import ACTIVATIONS
from glucli.results.explain import Explanation
from glucli.rules.catalogue import all_rules
from glucli.rules.rule import Rule

_PAGES = Path(__file__).parent.parent / "topics"
_TOPIC_CURVES = {
    "lineage": (),
    "swiglu": ("silu",),
    "width": (),
    "comparison": (),
    "activations": ("silu", "gelu", "relu"),
    "relu": ("relu", "relu2"),
    "gelu": ("gelu", "relu"),
    "silu": ("silu", "swish β=0.5", "swish β=4"),
    "glu": ("sigmoid", "silu", "gelu"),
    "initialisation": (),
    "experts": (),
    "memory": (),
    "key-value": (),
}
_SYNONYMS = {
    "relu": ("relu2", "squared-relu"),
    "gelu": ("gelu_tanh", "quick_gelu"),
    "silu": ("swish", "swish_beta"),
    "swiglu": ("swiglu_beta",),
    "glu": ("bilinear", "reglu", "reglu2", "geglu", "geglu_tanh", "quick_geglu"),
    "width": ("8d/3", "parity"),
    "experts": ("moe", "mixture"),
    "memory": ("training", "training-memory", "zero"),
    "key-value": ("neurons",),
    "activations": ("curves",),
    "initialisation": ("init", "initialization"),
}
_CURVES: dict[str, Callable[[float], float]] = {
    **ACTIVATIONS,
    **{f"swish β={beta}": partial(ACTIVATIONS["swish_beta"].curve, beta=beta) for beta in (0.5, 4)},
}
_INPUTS = [step / 10 for step in range(-40, 21)]


def explain(topic: str = "lineage") -> Explanation:
    """Return the page on a variant, an idea or a rule. `rules` lists the rules."""
    rules = all_rules()
    names = {name: name for name in (*_TOPIC_CURVES, "rules", *rules)}
    synonyms = {other: name for name, others in _SYNONYMS.items() for other in others}
    name = choose(
        "topic",
        topic,
        names | synonyms,
        f"name a rule, or one of {', '.join(_TOPIC_CURVES)} and rules",
    )
    if name in rules:
        return Explanation(name, rule_page(rules[name]), see_also=["rules"])
    if name == "rules":
        return Explanation(name, rule_list())
    curves = {curve: list(map(_CURVES[curve], _INPUTS)) for curve in _TOPIC_CURVES[name]}
    return Explanation(
        name,
        (_PAGES / f"{name}.md").read_text(encoding="utf-8"),
        list(_INPUTS) if curves else [],
        curves,
        [other for other in (*_TOPIC_CURVES, "rules") if other != name],
    )


def rule_page(rule: Rule) -> str:
    return f"# {rule.name} ({rule.severity})\n\n{rule.page}\n"


def rule_list() -> str:
    rows = (f"| `{r.name}` | {r.severity} | {r.summary} |\n" for r in all_rules().values())
    return f"# Rules\n\n| Rule | Severity | Finds |\n|---|---|---|\n{''.join(rows)}"

import pytest

import glucli
from glucli.ffn.variants import VARIANTS
from glucli.rules.catalogue import all_rules


@pytest.mark.parametrize("topic", [*glucli.explain().see_also, *VARIANTS, *all_rules()])
def test_every_topic_variant_and_rule_has_a_page_that_fits(glu, topic):
    outcome = glu("explain", topic)
    lines = outcome.out.splitlines()
    assert outcome.status == 0
    assert len(lines) > 5
    assert max(map(len, lines)) <= 80


@pytest.mark.parametrize("rule", all_rules().values(), ids=all_rules())
def test_every_rule_says_why_and_how(rule):
    assert "## Why it matters" in rule.page
    assert "## How to fix it" in rule.page


def test_a_mistyped_topic_gets_a_suggestion(glu):
    outcome = glu("explain", "width-unalined")
    assert outcome.status == 2
    assert "did you mean width-unaligned?" in outcome.err

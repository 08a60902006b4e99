"""JSON5 and templates, which are what a JSON file that won't parse may be."""

from contextlib import suppress

import pytest
from hypothesis import given

from glucli.errors import InputError
from glucli.formats.text.parsing import parse_document
from glucli.formats.text.templates import is_template
from tests.support.damage import damaged

JSON5 = b"""// A model.
{d_model: 0x200, 'ratios': [1, +2, .5,], /* } */ "ffn": {name: 'it\\'s', d_ff: 2048,},}"""
TEMPLATE = b'{"d_model": {{ width }}, {% if wide %}"d_ff": $D_FF{% else %}"d_ff": 4{% endif %}}'


@given(damaged(JSON5))
def test_damaged_json5_is_refused_or_its_values_are_found(raw):
    with suppress(InputError):
        document = parse_document("a.json", raw, json5=True)
        for key in document.data.keys() & {"d_model", "ratios", "ffn"}:
            at = document.locate((key,))
            assert at.text == document.text.split("\n")[at.line - 1]


def test_a_huge_hexadecimal_number_is_refused():
    with pytest.raises(InputError, match="thousands of digits"):
        parse_document("a.json", b"{d_model: 0x" + b"f" * 5000 + b"}", json5=True)


@given(damaged(TEMPLATE))
def test_a_template_that_is_cut_short_is_a_broken_file(raw):
    assert is_template("a.json", TEMPLATE)
    assert not is_template("a.json", raw + b', "more": [')

from contextlib import suppress

from hypothesis import given

from glucli.errors import InputError
from glucli.formats.text.parsing import parse_document
from tests.support.damage import damaged

SCRIPT = b"""A=4; B=(--x "$A")
f() { local q=$1; return; }
case $A in 4|5) H=$((A*2));; *) H=${Z:-3};; esac
if [ -z "$A" ]; then exit; elif [[ $A -gt 1 ]]; then f 2; fi
for i in 1 2; do C+=" y"; done
cat <<E >log
$A
E
python train.py --hidden-size $H ${B[@]} && ! test a = b
"""


@given(damaged(SCRIPT))
def test_a_damaged_script_is_refused_or_its_flags_are_found(raw):
    assert parse_document("a.sh", SCRIPT).data == {"--hidden-size": 8, "--x": 4}
    with suppress(InputError):
        document = parse_document("a.sh", raw)
        for at in filter(None, (document.locate((flag,)) for flag in document.data)):
            assert at.text == document.text.split("\n")[at.line - 1]

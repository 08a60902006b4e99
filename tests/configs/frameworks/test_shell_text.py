"""Launch scripts are traced and never run."""

import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from glucli.errors import InputError, ParseError
from glucli.formats.text.arithmetic import calculate
from glucli.formats.text.parsing import parse_document
from glucli.formats.text.unresolved import Unresolved
from tests.support.trainer_configs import doubts, first_block, read


def flags(script):
    return parse_document("run.sh", script.encode()).data


@pytest.mark.parametrize(
    "script",
    [
        "train --hidden-size 4096",
        "train --hidden-size=4096 > log 2>&1",
        "train --hidden-size '4096' # --hidden-size 1",
        "H=4096\r\ntrain\t--hidden-size 1\t--hidden-size $H\r\n",
        'export H=4096; train --hidden-size "${H}"',
        "H=40; train --hidden-size ${H}96",
        "H=1024; H=$(( (H + 1024) * 2 )); train --hidden-size $H",
        'A=(\n --hidden-size 4096 # it\'s wide\n # --hidden-size 1\n)\ntrain "${A[@]}"',
        'A=(--lr 1); A+=(--hidden-size 4096); train "${A[@]}"',
        'A=" \\\n --hidden-size 4096 \\\n # --hidden-size 1 \\\n"',
        'SMALL="--hidden-size 1"; BIG="--hidden-size 4096"; train $BIG',
        'CMD="train --hidden-size 4096"; echo "--hidden-size N"; eval $CMD',
        "S=7b\ncase $S in\n 1b|3b) H=1;;\n 7*) H=4096;;\n *) H=2;;\nesac\ntrain --hidden-size $H",
        'S=7; if [ $S -lt 7 ]; then H=1; elif [[ "$S" == 7 ]]; then H=4096; fi; t --hidden-size $H',
        'if [ "$1" = a ]; then H=4096; else echo no; exit 1; fi; train --hidden-size $H',
        'A="--hidden-size 4096"; if [ "$1" ]; then A="--fp8 $A"; fi; train $A',
        "H=1\nD=$A/<NAME>-logs\nH=4096\ntrain --hidden-size $H",
        "H=4096; f() { local H=1; H=2; }; f; train --hidden-size $H",
        "f() { H=4096; return 0; }; f; D=$\ntrain --hidden-size $H",
        "train > log --hidden-size 4096",
        "H=40; train --hidden-size $H\\\n96",
        "# größe 🙂\nH=4096; train --name é --hidden-size $H \\\n",
        "H=4096; (H=1); echo | H=2; train --hidden-size $H",
        "H=1; D=$A/$B.log H=4096; train --hidden-size $H",
        "H=1; if ! false && [ $H = 1 ]; then H=4096; fi; train --hidden-size $H",
        "D=<Your path> (e.g., /data)\nH=4096\ntrain --hidden-size $H",
        'A="--hidden-size 4096"; C="train \\\n  ${A:-}"; $C',
        "go() { train --hidden-size $1; go; }\ngo 4096",
        "H=4096\nsbatch <<EOF\ndon't\ntrain --hidden-size $H\nEOF\n",
        "cat <<'EOF'\nit's\nEOF\ntrain --name $(date +'%y)') `# why` --hidden-size 4096",
    ],
)
def test_the_ways_to_pass_a_flag(script):
    assert flags(script)["--hidden-size"] == 4096


@pytest.mark.parametrize(
    "script",
    [
        "train --hidden-size $H",
        "train --hidden-size $1",
        "H=$(echo 4096); train --hidden-size $H",
        'if [ "$S" = a ]; then H=1; else H=2; fi; train --hidden-size $H',
        'H=1; [ -n "$BIG" ] && H=2; train --hidden-size $H',
        "for H in 1 2; do train --hidden-size $H; done",
        "H=1; while more; do train --hidden-size $H; H=$((H * 2)); done",
        "H=1; ((H *= 2)); train --hidden-size $H",
        "H=(1); H[0]=2; train --hidden-size $H",
        "H=<width>\ntrain --hidden-size $H",
        "H=1\nbash <<'EOF'\ntrain --hidden-size $H\nEOF\n",
        "H=1; f() { [ $X ] && return; H=2; }; f; train --hidden-size $H",
        "H=1; eval H=2; train --hidden-size $H",
        "H=1; printf -v H 2; train --hidden-size $H",
        "H=1; D=$((H++)); train --hidden-size $H",
        "H=1; read H; train --hidden-size $H",
        "train --hidden-size 1; train --hidden-size 2",
        'S=${1:-a}; case $S in a) A="--hidden-size 1";; *) A="--hidden-size 2";; esac; train $A',
    ],
)
def test_what_only_a_run_would_tell_is_unknown(script, monkeypatch):
    monkeypatch.setenv("H", "4096")
    value = flags(script)["--hidden-size"]
    assert isinstance(value, Unresolved)
    assert value.likely is None


LAUNCH = "train --num-layers 2 --num-attention-heads 8"


def test_an_overridable_default_is_used_and_doubted():
    reading = read(f"H=${{H:-512}}\n{LAUNCH} --hidden-size $H", "a.sh")
    assert (first_block(reading).unit.d_ff, reading.certain) == (2048, False)


def test_a_switch_that_only_one_branch_passes_is_unknown():
    reading = read(f'[ "$1" ] && A=--swiglu\n{LAUNCH} --hidden-size 512 $A', "a.sh")
    unit = first_block(reading).unit
    assert (unit.gated, unit.d_model, unit.d_ff) == (None, 512, None)


def test_a_variable_from_elsewhere_may_add_flags():
    assert "$MORE" in doubts(read(f"{LAUNCH} --hidden-size 512 $MORE", "a.sh"))
    assert "$@" in doubts(read(f'{LAUNCH} --hidden-size 512 --swiglu "$@"', "a.sh"))
    assert read(f"{LAUNCH} --hidden-size 512 --save $FOLDER", "a.sh").certain


def test_flags_cut_off_by_a_comment_are_doubted():
    reading = read(f"{LAUNCH} --hidden-size 512 \\\n  # --fp16 \\\n  --swiglu\n", "a.sh")
    assert first_block(reading).unit.gated
    assert "does not pass it" in doubts(reading)


def test_a_backslash_before_crlf_is_doubted():
    reading = read(f"{LAUNCH} \\\r\n  --hidden-size 512\r\n", "a.sh")
    assert (first_block(reading).unit.d_ff, reading.certain) == (2048, False)
    assert "CRLF" in doubts(reading)


def test_a_value_is_located_at_its_flag():
    document = parse_document("a.sh", b'F=8\nA="--swiglu\n  --hidden-size $F"\ntrain $A')
    value, switch = document.locate(("--hidden-size",)), document.locate(("--swiglu",))
    assert (value.line, value.text[value.column - 1 : value.end_column - 1]) == (3, "$F")
    assert (switch.line, switch.column) == (2, 4)


def test_nothing_is_run(tmp_path):
    flags(f"touch {tmp_path}/a; train --hidden-size $(touch {tmp_path}/b) `touch {tmp_path}/c`")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("entry", ["A+=(0.1 $ROOT/s{})", 'A="$A 0.1 $ROOT/s{}"'])
def test_a_long_data_blend_is_ordinary(entry):
    blend = "\n".join(map(entry.format, range(3000)))
    found = flags(f'A="--swiglu --data"\n{blend}\nA+=" --hidden-size 8"\ntrain ${{A[@]}}')
    assert found.keys() == {"--swiglu", "--data", "--hidden-size"}
    assert (found["--swiglu"], found["--hidden-size"]) == (True, 8)


def test_syntax_that_the_grammar_rejects_is_never_certain():
    reading = read(f"{LAUNCH} --hidden-size 512\nif a; then\n) b\necho\n", "a.sh")
    assert "may add flags that glu can't see" in doubts(reading)
    assert "line 1" in doubts(read(f"echo ==\nH=2\n{LAUNCH} --hidden-size 512", "a.sh"))


def test_a_parse_that_takes_too_long_is_refused(monkeypatch):
    monkeypatch.setattr("glucli.formats.text.shell.syntax._SECONDS", 0)
    with pytest.raises(InputError, match="seconds to parse"):
        flags("train --hidden-size 8")


def test_a_truncated_script_is_an_error():
    with pytest.raises(ParseError, match=r"run\.sh:2:3: a quote or bracket is never closed"):
        flags('\nA="--hidden-size 40')


@pytest.mark.parametrize(
    "script",
    [
        "A=x\n" + 'A="$A$A"\n' * 60,
        "if a; then " * 1000 + "b;" + " fi;" * 1000,
        "x=" + "${a:-" * 1000 + "}" * 1000,
        "a|" * 100_000,
        "while a; do " * 40 + "b;" + " done;" * 40,
        "".join(f"f{n}() {{ f{n + 1}; f{n + 1}; }}\n" for n in range(60)) + "f0",
        "echo\n" * 300_000,
    ],
    ids=["doubling", "branches", "brackets", "pipes", "loops", "calls", "length"],
)
def test_a_script_that_explodes_is_refused(script):
    with pytest.raises(InputError, match=r"more than|larger than"):
        flags(f"# --hidden-size\n{script}")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("8*4096/3", 10922),
        ("-7/2", -3),
        ("([0]+[1]*2)*2", [0, 1, 1, 0, 1, 1]),
        ("[1]*1000000000", None),
        ("9**9**9", None),
        ("1/0", None),
        ("__import__('os')", None),
    ],
)
def test_arithmetic(text, value):
    assert calculate(text) == value


SIMPLE = [
    "X={value}",
    "Y={value}",
    'A="$A {flag} "{value}',
    'A="{flag} "{value}" $A"',
    'A="{flag} 3"',
]
COMPOUND = [
    "if {test}; then {0}; else {1}; fi",
    "{test} && {{ {0}; }}",
    "case $1 in 1) {0};; 2|4) {1};; esac",
    "for _ in a b c; do {0}; done",
    "( {0} )",
    "if ! {test} || false; then {0}; fi",
    "{0}\n{1}",
]


def statement(random, depth):
    inner = [statement(random, depth - 1) for _ in range(2)] if depth else []
    return random.choice(SIMPLE + COMPOUND if depth else SIMPLE).format(
        *inner,
        value=random.choice(["1", "2", "$X", '"$Y"', "$((X * 2 + $Y))", "$1"]),
        flag=random.choice(["--a", "--b", "--hidden-size"]),
        test=random.choice(['[ "$1" = 1 ]', "[ $X -gt 1 ]", "[[ $Y == 2 ]]", "false"]),
    )


@pytest.mark.skipif(not shutil.which("bash"), reason="bash is the referee")
@given(st.randoms(use_true_random=True))
def test_what_is_called_known_is_what_bash_passes(random):
    statements = [statement(random, 2) for _ in range(3)]
    script = "\n".join(["X=1; Y=2; A=", *statements, "env echo --hidden-size 7 $A"])
    traced = flags(script)
    for argument in "14":
        run = subprocess.run(["bash", "-c", script, "-", argument], capture_output=True, text=True)
        words = run.stdout.split()
        passed = dict(zip(words[::2], map(int, words[1::2]), strict=True))
        known = {k: v for k, v in traced.items() if not isinstance(v, Unresolved)}
        assert known.items() <= passed.items(), script
        assert passed.keys() <= traced.keys()

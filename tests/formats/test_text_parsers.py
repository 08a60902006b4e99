import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from glucli.errors import InputError, ParseError
from glucli.formats.text.comments import comments
from glucli.formats.text.parsing import parse_document
from glucli.limits import MAX_NESTING

KEYS = st.text("abé😀 #:'\"\\", min_size=1, max_size=4)
SCALARS = (
    st.integers(-(2**40), 2**40) | st.booleans() | st.text("ab é😀#[{,\"'\\\n\u2028", max_size=6)
)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3)
)
CONFIGS = st.dictionaries(KEYS, VALUES, min_size=1, max_size=4)


def parse(syntax, text):
    return parse_document(f"a.{syntax}", text.encode())


def flagged(document, *path):
    at = document.locate(path)
    assert document.text.split("\n")[at.line - 1] == at.text
    return at.text[at.column - 1 : at.end_column - 1]


def as_toml(value, separator=", "):
    if isinstance(value, dict):
        pairs = separator.join(f"{as_toml(key)} = {as_toml(item)}" for key, item in value.items())
        return pairs if separator == "\n" else f"{{{pairs}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(as_toml, value))}]"
    return json.dumps(value, ensure_ascii=False)


WRITERS = [
    ("json", json.dumps),
    ("json", lambda data: json.dumps(data, indent="\t", ensure_ascii=False).replace("\n", "\r\n")),
    ("yaml", lambda data: yaml.safe_dump(data, allow_unicode=True)),
    ("yaml", lambda data: yaml.safe_dump(data, default_flow_style=True)),
    ("toml", lambda data: as_toml(data, "\n")),
]


def integers_in(value, path=()):
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from integers_in(item, (*path, key))
    elif type(value) is int:
        yield path, value


@pytest.mark.parametrize(("syntax", "dump"), WRITERS)
@given(CONFIGS)
def test_every_value_is_read_and_found_where_it_is_written(syntax, dump, data):
    document = parse(syntax, dump(data))
    assert document.data == data
    assert list(comments(document)) == []
    for path, value in integers_in(data):
        assert flagged(document, *path) == str(value)
        assert document.locate((*path, "deeper")) is document.locate((*path[:-1], "no")) is None


@pytest.mark.parametrize(("syntax", "dump"), WRITERS)
@given(
    CONFIGS,
    st.integers(0, 200),
    st.integers(0, 5),
    st.text("[]{}:,-&*!?|>\"'#%<=.\t\n\0 a1", max_size=5),
)
def test_damaged_text_is_read_or_refused_in_one_line(syntax, dump, data, start, cut, noise):
    text = dump(data)
    try:
        document = parse(syntax, text[:start] + noise + text[start + cut :])
    except InputError as error:
        refusal = str(error)
    else:
        refusal = ""
        assert all(document.locate(path) for path, _ in integers_in(document.data))
    assert "\n" not in refusal


@pytest.mark.parametrize(
    "text",
    [
        "a: [0x10, 010, 4_096, 1e-5, 1.0e+3, no, ~, '7', !!str 7, !!int '7', .inf]",
        "x: &x {a: 1, b: 2}\ny: &y {b: 3, c: 4}\nz:\n  a: 0\n  <<: [*x, *y]",
        "a: 1\na: 2",
        "%YAML 1.1\n---\na: &n 4\nb: *n\n...\n",
    ],
)
def test_yaml_is_read_as_pyyaml_reads_it(text):
    assert parse("yaml", text).data == yaml.safe_load(text)


def test_yaml_places():
    document = parse("yaml", "x: &x {a: 1}\nn: &n 22\ny:\n  <<: *x\n  b: *n\n  c: 3\n  c: 44")
    assert [flagged(document, "y", key) for key in "abc"] == ["1", "*n", "44"]


def test_yaml_tags_build_nothing():
    text = "a: !!python/object/apply:os.getcwd []\nb: !ref <w>\nc: !mul [4, 8]\nd: {{ w }}\non: 1"
    data = {"a": [], "b": "!ref <w>", "c": "!mul [4, 8]", "d": "{{ w }}", "on": 1}
    assert parse("yaml", text).data == data


def test_each_document_of_a_yaml_file_is_read():
    document = parse("yaml", "---\n---\nkind: Job\n---\nd_ff: 8\n")
    assert flagged(document, "document 2", "d_ff") == "8"


def test_toml_tables_and_dotted_keys():
    document = parse("toml", "[a.value]\nvalue_raw.c = 1\n[[d]]\n[[d]]\ne = 22")
    assert (flagged(document, "a", "value", "value_raw", "c"), flagged(document, "d", 1, "e")) == (
        "1",
        "22",
    )


@pytest.mark.parametrize(
    ("syntax", "text", "line", "cause"),
    [
        ("json", '{\n"a": 1 // why\n}', 2, "no comments"),
        ("json", "{\n'a': 1}", 2, "double quotes"),
        ("json", '{\n"a": True}', 2, "true, false and null"),
        ("json", '{\n"a":\xa01}', 2, "invisible"),
        ("json", '{"a": 1}\n{"a": 2}', 2, "more follows"),
        ("json", '{\n"a": tr', 2, "truncated"),
        ("json", "{\n<<<<<<< HEAD\n}", 2, "merge conflict"),
        ("yaml", "a:\n\tb: 1", 2, "tabs"),
        ("yaml", "é: 1\nb: \x07", 2, "control characters"),
        ("yaml", "a: 1\nb: *c", 2, "no anchor &c"),
        ("yaml", "a: 1\nb:2\n\n\nc: 3", 2, "expected ':'"),
        ("yaml", "a:\xa01\nb: 2", 1, "no-break space"),
        ("yaml", "```yaml\na: 1\n```", 1, "code fence"),
        ("toml", "a = 1\na = 2", 2, "overwrite"),
        ("toml", "a = 1\nb = [", 2, "invalid TOML"),
    ],
)
def test_a_syntax_error_names_its_cause_and_line(syntax, text, line, cause):
    with pytest.raises(ParseError, match=cause) as caught:
        parse(syntax, text)
    assert caught.value.line == line


def nested(depth):
    return "[" * depth + "]" * depth


LAUGHS = "a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(30))
LADDER = "a0: &a0 []\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(MAX_NESTING))


@pytest.mark.parametrize(
    ("syntax", "text", "cause"),
    [
        pytest.param("yaml", LAUGHS, "expands", id="aliases that explode"),
        pytest.param("yaml", "a: &a [*a]", "expands", id="an alias to itself"),
        pytest.param("yaml", LADDER, "nested", id="depth through aliases"),
        pytest.param("yaml", nested(10**5), "nested", id="deep YAML"),
        pytest.param("json", nested(10**5), "nested", id="deep JSON"),
        pytest.param("toml", f"a = {nested(10**5)}", "nested", id="deep TOML"),
        pytest.param("toml", "a" + '."b"' * 10**5 + " = 1", "nested", id="a long dotted key"),
        pytest.param("json", f"[{'9' * 10**5}]", "digits", id="a huge JSON number"),
        pytest.param("toml", f"a = 0x{'f' * 10**5}", "digits", id="a huge TOML number"),
    ],
)
def test_past_a_limit_a_file_is_refused(syntax, text, cause):
    with pytest.raises(InputError, match=cause):
        parse(syntax, text)


@pytest.mark.parametrize(
    ("syntax", "form"), [("json", '{"a": %s}'), ("yaml", "a: %s"), ("toml", "a = %s")]
)
def test_the_nesting_limit_is_the_same_in_every_syntax(syntax, form):
    assert parse(syntax, form % nested(MAX_NESTING - 1)).locate(("a", 0))
    with pytest.raises(InputError, match="nested"):
        parse(syntax, form % nested(MAX_NESTING))

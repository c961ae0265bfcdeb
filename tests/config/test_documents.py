import codecs
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from extender.config.documents import read_documents
from extender.model.errors import InputError

VALUE = {"name": "café", "cpu": 0.5, "ports": [80, 443]}
YAML = "# a comment\nname: café\ncpu: 0.5  # half\nports:\n- 80\n- 443\n"
JSON = json.dumps(VALUE, indent=2, ensure_ascii=False)


def read(text, **options):
    return read_documents(text.encode(), "f.yaml", **options)


def fault(data):
    with pytest.raises(InputError) as caught:
        read_documents(data if isinstance(data, bytes) else data.encode(), "f.yaml")
    return str(caught.value)


@pytest.mark.parametrize("text", [YAML, JSON], ids=["yaml", "json"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_every_way_of_saving_a_file_reads_the_same(text, newline, mark, encoding):
    assert read_documents((mark + text.replace("\n", newline)).encode(encoding), "f") == [VALUE]


def test_empty_documents_are_left_out():
    assert read("---\n# Source: nothing.yaml\n---\na: 1\n...\n---\nb: 2\n---\n") == [{"a": 1}, {"b": 2}]
    assert read("") == []


def test_joined_files_are_several_documents():
    assert read('{"a": 1}\n{"b": 2}{"c": 3}\n') == [{"a": 1}, {"b": 2}, {"c": 3}]
    assert read('{"a": 1}\n---\n{"b": 2}\n') == [{"a": 1}, {"b": 2}]
    assert read("\ufeffa: 1\n\ufeff---\nb: 2\n") == [{"a": 1}, {"b": 2}]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("2024-01-02T03:04:05Z", "2024-01-02T03:04:05Z"),
        ("2024-01-02", "2024-01-02"),
        ("1e3", 1000),
        ("129e6", 129_000_000),
        ("0.5", 0.5),
        (".5", 0.5),
        ("2.0", 2),
        ("'1e3'", "1e3"),
        ("!!str 5", "5"),
        ("0644", 420),
        ("0o17", 15),
        ("0x1F", 31),
        ("1_000", 1000),
        ("22:22", "22:22"),
        ("10.0.0.1", "10.0.0.1"),
        ("123e4567", "123e4567"),
        ("500m", "500m"),
        ("y", True),
        ("Off", False),
        ("~", None),
        ("=", "="),
        ("!Ref 5", "5"),
        ("!Sub [1]", [1]),
        ("!!set {a}", {"a": None}),
        ("!!int '5'", 5),
        ("!!binary aGk=", "hi"),
        ("!!python/object/apply:os.getcwd []", []),
    ],
)
def test_scalars_are_read_as_kubernetes_reads_them(text, value):
    [document] = read(f"key: {text}")
    assert document["key"] == value
    assert type(document["key"]) is type(value)


def test_keys_become_text():
    assert read("80: a\ntrue: b") == [{"80": "a", "true": "b"}]


def test_anchors_and_merges():
    text = "a: &a {x: 1, z: 1}\nb: &b {x: 2, w: 2}\nc: {z: 3, <<: [*a, *b]}\n"
    assert read(text)[0]["c"] == {"x": 1, "z": 1, "w": 2}
    assert read(text, own_keys_win=True)[0]["c"] == {"x": 1, "z": 3, "w": 2}


@pytest.mark.parametrize(
    ("entries", "value"),
    [
        ("<<: *a, x: 3", {"x": 3}),
        ("<<: *a, <<: {x: 2}", {"x": 2}),
        ("!!merge <<: *a", {"x": 1}),
        ("!!merge '<<': *a", {"x": 1}),
        ("! <<: *a", {"x": 1}),
        ("'<<': *a", {"<<": {"x": 1}}),
        ("!!str <<: *a", {"<<": {"x": 1}}),
    ],
)
def test_merge_keys_are_applied_in_order_as_by_kubectl(entries, value):
    assert read(f"a: &a {{x: 1}}\nb: {{{entries}}}")[0]["b"] == value


def test_objects_that_were_joined_without_dashes_are_all_read():
    first, second = "kind: A\nmetadata: {}\ndata: 1\n", "kind: B\nmetadata: {}\nspec: 2\n"
    assert read(first + second, last_key_wins=True) == read(first) + read(second)
    assert read("kind: A\n" + first, last_key_wins=True) == read(first)
    assert (
        fault(first + second + "spec: 3") == "f.yaml:4: several objects run together (put --- between them)"
    )


def test_an_anchors_name_may_be_used_again():
    assert read("- &a 1\n- *a\n- &a 2\n- *a") == [[1, 1, 2, 2]]


def test_json_that_is_not_yaml_is_read():
    assert read('\t{"é:"\n: "\\ud83d\\ude00", "b": 2.0} {"é": 1}') == [{"é:": "😀", "b": 2}, {"é": 1}]


def test_a_repeated_key_is_allowed_only_on_request():
    assert fault("a: 1\na: 2") == "f.yaml:2: key 'a' is given twice"
    assert fault('{"a": 1,\n"a": 2}') == "f.yaml:2: key 'a' is given twice"
    assert read("a: 1\na: 2", last_key_wins=True) == [{"a": 2}]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("a: 1\n b: 2", "f.yaml:2: not valid YAML: mapping values are not allowed"),
        ("a:\n\tb: 1", "(indent with spaces, not tabs)"),
        ('{"a": [1,\n2', "f.yaml:2: not valid JSON: Expecting"),
        ('{"a": "x"\n"b": 2}', "f.yaml:2: not valid JSON: Expecting ',' delimiter"),
        ("a: 1\nb: {{ .Values.b }}", "f.yaml:2: a key must be text (is this a template"),
        ("a: !!int abc", "f.yaml:1: the value is not a valid !!int"),
        ("a: !!binary '#'", "f.yaml:1: the value is not a valid !!binary"),
        ("```yaml\na: 1\n```", "(remove the Markdown fence)"),
        ("a:\n\u00a0\u00a0b: 1", "f.yaml:2: a key has spaces around it (replace the no-break"),
        ("a:\u00a0b\nc: 1", "(replace the no-break spaces with plain ones)"),
        ('// saved\n{\n"a": 1}', "f.yaml:1: not valid JSON"),
        ("a: .inf", "f.yaml:1: .inf is not a finite number"),
        ("a: &a [*a]", "f.yaml:1: alias *a names no anchor"),
        ("a: 1\nb: \x1b", "f.yaml:2: not text: it holds the character U+001B"),
        (b"a: 1\nb: caf\xe9\n", "f.yaml:2: not UTF-8 text"),
        (codecs.BOM_UTF16_LE + b"a\x00b", "f.yaml:1: not UTF-16-LE text"),
    ],
)
def test_a_fault_names_its_place_and_cause(data, message):
    assert message in fault(data)


@pytest.mark.parametrize("depth", [101, 1_000_000])
@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"a":', "}"), ("- ", "")])
def test_deep_nesting_is_refused(depth, opening, closing):
    assert fault(opening * depth + "1" + closing * depth).endswith(
        "nested deeper than the limit of 100 levels"
    )
    assert read(opening * 100 + "1" + closing * 100)


def test_nesting_through_aliases_is_refused():
    text = "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200))
    assert "nested deeper" in fault(text)


def test_an_alias_bomb_is_refused():
    text = "a0: &a0 lol\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(30))
    assert fault(text) == "f.yaml:8: aliases expand past the limit of 10,000,000 characters"


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.binary(max_size=30) | st.text("ab1e.:-[]{},&*!<|>?\"'\\#% \n\t", max_size=30).map(str.encode))
def test_any_bytes_give_json_values_or_an_input_error(data):
    try:
        values = read_documents(data, "f")
    except InputError as error:
        assert str(error).startswith("f:")
    else:
        assert json.loads(json.dumps(values, allow_nan=False)) == values

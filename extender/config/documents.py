"""The one reader of users' YAML and JSON. It gives the values that kubectl would send to the API server."""

import base64
import json
import math
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import yaml
from yaml.composer import Composer

from extender.model.errors import InputError

MAX_DEPTH = 100
MAX_ALIASED = 10_000_000

_LOOKS_LIKE_JSON = re.compile(r'[\s\[]*(\{\s*["/]|//)')
_NEXT_DOCUMENT = re.compile(r"\S")
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|(?P<octal>0[0-7]*)|[1-9][0-9]{,400})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_WORDS: dict[str, bool | None] = {
    spelling: value
    for words, value in (("y yes true on", True), ("n no false off", False), ("null ~ ", None))
    for word in words.split(" ")
    for spelling in (word, word.title(), word.upper())
}
_TAG = "tag:yaml.org,2002:"
_UNQUOTED = "unquoted"
_TYPED_TAGS: dict[str, tuple[type, ...]] = {
    _TAG + "int": (int,),
    _TAG + "float": (int, float),
    _TAG + "bool": (bool,),
    _TAG + "null": (type(None),),
}
_OBJECT_KEYS = ("metadata", "spec", "items")
_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"
_NO_BREAK_SPACE = "\u00a0"  # Text that is pasted from a web page often has these.
_HINTS = {
    "```": "remove the Markdown fence",
    "\t": "indent with spaces, not tabs",
    _NO_BREAK_SPACE: "replace the no-break spaces with plain ones",
}


class DocumentError(InputError):
    """A file that is neither YAML nor JSON. The message may quote the file, but `line` and `hint` don't."""

    def __init__(self, source: str, line: int | None, cause: str, hint: str = "") -> None:
        self.line, self.hint = line, hint and f" ({hint})"
        super().__init__((f"{source}:{line}: {cause}" if line else f"{source}: {cause}") + self.hint)


def decode_text(data: bytes, source: str) -> str:
    if data.startswith(b"\x1f\x8b"):
        raise DocumentError(source, None, "compressed with gzip", "unpack it with gunzip")
    try:
        # Joining files leaves their byte-order marks at the start of a line.
        return data.decode(json.detect_encoding(data)).replace("\n\ufeff", "\n")
    except UnicodeDecodeError as error:
        line, cause = data.count(b"\n", 0, error.start) + 1, f"not {error.encoding.upper()} text"
        raise DocumentError(source, line, cause, "save the file as UTF-8") from None


def read_documents(
    data: bytes,
    source: str,
    *,
    last_key_wins: bool = False,
    own_keys_win: bool = False,
    most: int | None = None,
) -> list[Any]:
    """Returns the file's non-empty documents, made of JSON's types.

    A repeated key is an error, unless `last_key_wins`: kubectl and Helm allow it, so charts contain it.
    For kubectl, `<<` overrides the keys before it. With `own_keys_win` it overrides none, as YAML specifies.
    What follows the first `most` documents need not be valid.
    """
    text = decode_text(data, source)
    json_fault = None
    if _LOOKS_LIKE_JSON.match(text):
        try:
            return [_as_sent(each, source) for each in islice(_json_documents(text, last_key_wins), most)]
        except RecursionError:
            raise DocumentError(source, None, _TOO_DEEP) from None
        except ValueError as error:
            # As for kubectl, text that only starts like JSON is YAML, such as JSON with a trailing comma.
            cause = f"not valid JSON: {getattr(error, 'msg', error)}"
            json_fault = DocumentError(source, getattr(error, "lineno", None), cause)
    try:
        loader = _Loader(text, source, last_key_wins, own_keys_win)
        return [_as_sent(each, source) for each in islice(loader, most)]
    except yaml.YAMLError as error:
        raise _yaml_fault(error, text, source, json_fault) from None


def _json_documents(text: str, last_key_wins: bool) -> Iterator[Any]:
    """Reads values that follow one another, as `jq` prints them."""
    decoder, end = json.JSONDecoder(object_pairs_hook=None if last_key_wins else _with_unique_keys), 0
    while start := _NEXT_DOCUMENT.search(text, end):
        document, end = decoder.raw_decode(text, start.start())
        # Python accepts NaN and half of a surrogate pair, and writing them refuses both.
        json.dumps(document, ensure_ascii=False, allow_nan=False).encode()
        if document is not None:
            yield document


def _with_unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError("a key is given twice")
    return mapping


def whole(value: Any) -> Any:
    """Go writes a whole float without a fraction, so `1e3` and `2.0` reach the API server as integers."""
    return int(value) if type(value) is float and value.is_integer() and abs(value) < 1e21 else value


def _as_sent(value: Any, source: str, depth: int = 1) -> Any:
    if not isinstance(value, dict | list):
        return whole(value)
    if depth > MAX_DEPTH:
        raise DocumentError(source, None, _TOO_DEEP)
    if isinstance(value, list):
        return [_as_sent(item, source, depth + 1) for item in value]
    return {key: _as_sent(item, source, depth + 1) for key, item in value.items()}


class _Loader(Composer, yaml.CSafeLoader):
    """The safe loader, with limits and with kubectl's reading of keys and scalars.

    It uses PyYAML's Python composer, because the compiled one can't be given limits.
    """

    def __init__(self, text: str, source: str, last_key_wins: bool, own_keys_win: bool) -> None:
        yaml.CSafeLoader.__init__(self, text)
        Composer.__init__(self)
        self._source, self._last_key_wins, self._own_keys_win = source, last_key_wins, own_keys_win
        self._depth = self._characters = self._aliased = 0
        self._anchor_sizes: dict[yaml.Node | None, int] = {}

    def __iter__(self) -> Iterator[Any]:
        while self.check_node():
            for node in self._separate(self.get_node()):
                if (document := self.construct_document(node)) is not None:
                    yield document

    def _separate(self, root: Any) -> list[Any]:
        """Parts objects that were joined with no `---`, of which all but the last would be lost."""
        parts: list[list[Any]] = [[]]
        keys: list[set[str]] = [set()]
        for pair in root.value if isinstance(root, yaml.MappingNode) else ():
            name = pair[0].value if isinstance(pair[0], yaml.ScalarNode) else ""
            if name in keys[-1]:
                parts.append([])
                keys.append(set())
            parts[-1].append(pair)
            keys[-1].add(name)
        whole_objects = sum("kind" in each and not each.isdisjoint(_OBJECT_KEYS) for each in keys)
        if whole_objects < 2:
            return [root]
        if whole_objects < len(parts):
            raise self._fault(parts[1][0][0], "several objects run together (put --- between them)")
        return [yaml.MappingNode(root.tag, pairs, root.start_mark) for pairs in parts]

    def _fault(self, place: Any, cause: str) -> DocumentError:
        return DocumentError(self._source, place.start_mark.line + 1, cause)

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        event: Any = self.peek_event()
        if self._depth > MAX_DEPTH:
            raise self._fault(event, _TOO_DEEP)
        if isinstance(event, yaml.AliasEvent):
            if (size := self._anchor_sizes.get(self.anchors.get(str(event.anchor)))) is None:
                raise self._fault(event, f"alias *{event.anchor} names no anchor that ends before it")
            self._characters, self._aliased = self._characters + size, self._aliased + size
            if self._aliased > MAX_ALIASED:
                raise self._fault(event, f"aliases expand past the limit of {MAX_ALIASED:,} characters")
            return super().compose_node(parent, index)
        self.anchors.pop(event.anchor, None)  # YAML lets a name be used again, but PyYAML does not.
        if event.tag == "!":
            event.tag = _TAG + ("merge" if getattr(event, "value", "") == "<<" else "str")
        start = self._characters
        self._characters += len(getattr(event, "value", "")) + 2
        self._depth += 1
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if event.anchor:
            self._anchor_sizes[node] = self._characters - start
        return node

    def resolve(self, kind: type, value: object, implicit: Any) -> str:
        return _UNQUOTED if kind is yaml.ScalarNode and implicit[0] else _TAG + "str"

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        if isinstance(node, yaml.ScalarNode):
            return self._construct_unquoted(node) if node.tag == _UNQUOTED else self._construct_tagged(node)
        if node not in self.constructed_objects:
            construct = self.construct_mapping if node.id == "mapping" else self.construct_sequence
            self.constructed_objects[node] = construct(node)
        return self.constructed_objects[node]

    def _construct_tagged(self, node: Any) -> Any:
        """kubectl obeys the tags of JSON's types and `!!binary`. Under any other tag, a scalar is text."""
        try:
            if node.tag == _TAG + "binary":
                return base64.b64decode("".join(node.value.split()), validate=True).decode(errors="replace")
            if node.tag not in _TYPED_TAGS:
                return node.value
            if type(value := self._construct_unquoted(node)) in _TYPED_TAGS[node.tag]:
                return value
        except ValueError:
            pass
        raise self._fault(node, f"the value is not a valid !!{node.tag.removeprefix(_TAG)}")

    def _construct_unquoted(self, node: Any) -> Any:
        """Kubernetes' YAML library knows no dates and no base 60."""
        text = str(self.construct_scalar(node))
        if text in _WORDS or text[0] not in "+-.0123456789":
            return _WORDS.get(text, text)
        if _NOT_FINITE.fullmatch(text):
            raise self._fault(node, f"{text} is not a finite number")
        digits = text.replace("_", "")
        if integer := _INTEGER.fullmatch(digits):
            return int(digits, 8 if integer["octal"] else 0)
        # A commit hash such as 123e4567 is out of a float's range, so it stays text.
        return float(digits) if _FLOAT.fullmatch(digits) and math.isfinite(float(digits)) else text

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping: dict[str, Any] = {}
        own: set[str] = set()
        for key_node, value_node in node.value:
            key, value = self.construct_object(key_node), self.construct_object(value_node)
            if isinstance(key, dict | list):
                raise self._fault(key_node, "a key must be text (is this a template that was not rendered?)")
            name = key if isinstance(key, str) else str(whole(key)).lower().replace("none", "null")
            if name == "<<" and key_node.tag in (_UNQUOTED, _TAG + "merge"):
                merged: dict[str, Any] = {}
                for other in value if isinstance(value, list) else [value]:
                    if not isinstance(other, dict):
                        raise self._fault(key_node, "<< takes a mapping or a list of mappings")
                    merged = other | merged
                mapping = merged | mapping if self._own_keys_win else mapping | merged
            elif name != name.strip(_NO_BREAK_SPACE) and not key_node.style:
                raise self._fault(key_node, f"a key has spaces around it ({_HINTS[_NO_BREAK_SPACE]})")
            elif name in own and not self._last_key_wins:
                raise self._fault(key_node, f"key {name[:60]!r} is given twice")
            else:
                own.add(name)
                mapping[name] = value
        return mapping


def write_yaml(value: Any) -> str:
    """Returns YAML that kubectl reads as `value`, with every character outside printable ASCII escaped."""
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False)


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


# PyYAML would leave text such as `y` or `1e3` unquoted, which kubectl reads as a boolean or a number.
_Dumper.add_implicit_resolver(_TAG + "bool", re.compile("[yYnN]$"), list("yYnN"))
_Dumper.add_implicit_resolver(
    _TAG + "float", re.compile(r"[-+]?(0[oO][0-7]+|[0-9_.]+([eE][-+]?[0-9]+)?)$"), list("+-.0123456789")
)


def _yaml_fault(error: Any, text: str, source: str, json_fault: DocumentError | None) -> DocumentError:
    if isinstance(error, yaml.reader.ReaderError):
        line = text.partition(chr(error.character))[0].count("\n") + 1
        return DocumentError(source, line, f"not text: it holds the character U+{error.character:04X}")
    mark = error.problem_mark
    # libyaml reads ahead through brackets, so it can meet its own limit on nesting before the loader's.
    if "nesting" in error.problem:
        return DocumentError(source, mark.line + 1, _TOO_DEEP)
    # A no-break space after a colon makes the parser stumble only on the next line.
    line_start = max(mark.index - mark.column, 0)
    line_before = text[text.rfind("\n", 0, max(line_start - 1, 0)) + 1 : line_start]
    written = text[line_start : mark.index + 200].partition("\n")[0]
    written += _NO_BREAK_SPACE if f":{_NO_BREAK_SPACE}" in line_before else ""
    hint = next((hint for sign, hint in _HINTS.items() if sign in written), "")
    cause = " ".join(filter(None, (error.problem, error.context)))
    return json_fault or DocumentError(source, mark.line + 1, f"not valid YAML: {cause}", hint)

"""The one reader of users' YAML and JSON. It gives the values that kubectl would send to the API server."""

import codecs
import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from extender.model.errors import InputError

MAX_BYTES = 256 << 20
MAX_DEPTH = 100
MAX_ALIASED_CHARACTERS = 10_000_000

# UTF-32 comes first, because its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_JSON_SPACE = re.compile(r"[ \t\r\n]*")
_LOOKS_LIKE_JSON = re.compile(r'[ \t\r\n\[]*(\{[ \t\r\n]*["/]|//)')
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|0|[1-9][0-9]*)")
_OCTAL = re.compile(r"[-+]?0[0-7]+")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_WORDS: dict[str, bool | None] = {
    spelling: value
    for words, value in (("y yes true on", True), ("n no false off", False), ("null ~", None))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_CORE_TAG = "tag:yaml.org,2002:"
_TEXT_TAGS = {"!", *(_CORE_TAG + name for name in ("str", "timestamp", "binary"))}
_RESOLVED_TAGS = {_CORE_TAG + name for name in ("int", "float", "bool", "null")}
_COLLECTION_TAGS = {_CORE_TAG + "map", _CORE_TAG + "seq"}
_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"
_NO_BREAK_SPACE = "\u00a0"  # Pasting from a web page brings these.
_CURES = (
    ("```", "remove the Markdown fence"),
    ("\t", "indent with spaces, not tabs"),
    (_NO_BREAK_SPACE, "replace the no-break spaces with plain ones"),
)
_Parser = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader


def read_documents(data: bytes, source: str, *, last_key_wins: bool = False) -> list[Any]:
    """The file's non-empty documents, made of JSON's types. Values named by an alias are shared.

    A repeated key is an error, unless `last_key_wins`: kubectl and Helm allow it, so charts contain it.
    """
    if len(data) > MAX_BYTES:
        raise InputError(f"{source}: larger than the limit of {MAX_BYTES >> 20} MiB")
    text = decode_text(data, source)
    json_fault = None
    if text.lstrip().startswith(("{", "[", "//")):
        try:
            return [document for document in _read_json(text, last_key_wins) if document is not None]
        except json.JSONDecodeError as error:
            json_fault = error
        except (ValueError, RecursionError):
            pass  # YAML's reader finds the same fault, and knows its line.
    try:
        return [document for document in _YamlReader(text, source, last_key_wins) if document is not None]
    except yaml.YAMLError as error:
        if json_fault and _LOOKS_LIKE_JSON.match(text):
            raise InputError(f"{source}:{_describe_json_fault(json_fault)}") from None
        raise InputError(f"{source}:{_describe_yaml_fault(error, text)}") from None


def encoding_of(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows in the zero half of the first character, which is ASCII.
    return {0: "utf-16-be", 1: "utf-16-le"}.get(data.find(0, 0, 2), "utf-8")


def decode_text(data: bytes, source: str) -> str:
    encoding = encoding_of(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        name = encoding[:6].rstrip("-").upper()
        raise InputError(f"{source}:{line}: not {name} text (save the file as UTF-8)") from None
    # Joining files leaves their byte-order marks at the start of a line.
    return text.replace("\n\ufeff", "\n")


def _read_json(text: str, last_key_wins: bool) -> Iterator[Any]:
    decoder = json.JSONDecoder(
        object_pairs_hook=None if last_key_wins else _unique_keys, parse_float=_number, parse_constant=_number
    )
    position = 0
    while (space := _JSON_SPACE.match(text, position)) and space.end() < len(text):
        document, position = decoder.raw_decode(text, space.end())
        _check_depth(document)
        yield document


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise ValueError("a key is repeated")
    return mapping


def _check_depth(document: Any) -> None:
    level = [document]
    for _ in range(MAX_DEPTH + 1):
        collections = [item for item in level if isinstance(item, dict | list)]
        if not collections:
            return
        level = [child for item in collections for child in (item.values() if type(item) is dict else item)]
    raise ValueError("too deep")


def _number(text: str) -> int | float:
    """Go writes a whole float without a fraction, so `1e3` and `2.0` reach the API server as integers."""
    number = float(text)
    if not math.isfinite(number):
        raise ValueError("not finite")
    return int(number) if number.is_integer() and abs(number) < 1e21 else number


def _plain_scalar(text: str) -> Any:
    """An unquoted value as Kubernetes' YAML library reads it: no dates, and no base 60."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    if _NOT_FINITE.fullmatch(text):
        raise ValueError(f"{text} is not a finite number")
    digits = text.replace("_", "")
    try:
        if _OCTAL.fullmatch(digits):
            return int(digits, 8)
        if _INTEGER.fullmatch(digits):
            return int(digits, 0)
        return _number(digits) if _FLOAT.fullmatch(digits) else text
    except ValueError:
        return text  # Out of a float's range, like the commit hash 123e4567.


@dataclass(frozen=True, slots=True)
class _Anchor:
    value: Any
    characters: int
    depth: int


class _YamlReader:
    """Builds values from libyaml's events, so that a limit stops it before the rest is parsed."""

    def __init__(self, text: str, source: str, last_key_wins: bool) -> None:
        self._text = text
        self._source = source
        self._last_key_wins = last_key_wins
        self._anchors: dict[str, _Anchor] = {}
        self._characters = 0
        self._aliased = 0
        self._deepest = 0

    def __iter__(self) -> Iterator[Any]:
        self._next: Any = _Parser(self._text).get_event
        while not isinstance(event := self._next(), yaml.StreamEndEvent):
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors.clear()
                yield self._value(self._next(), 0)

    def _fault(self, event: Any, cause: str) -> InputError:
        return InputError(f"{self._source}:{event.start_mark.line + 1}: {cause}")

    def _value(self, event: Any, depth: int) -> Any:
        if type(event) is yaml.AliasEvent:
            return self._alias(event, depth)
        if event.anchor is None:
            return self._node(event, depth)
        characters, deepest, self._deepest = self._characters, self._deepest, depth
        value = self._node(event, depth)
        self._anchors[event.anchor] = _Anchor(value, self._characters - characters, self._deepest - depth)
        self._deepest = max(self._deepest, deepest)
        return value

    def _alias(self, event: Any, depth: int) -> Any:
        anchor = self._anchors.get(event.anchor)
        if anchor is None:
            raise self._fault(event, f"alias *{event.anchor} names no anchor that ends before it")
        self._characters += anchor.characters
        self._aliased += anchor.characters
        if self._aliased > MAX_ALIASED_CHARACTERS:
            raise self._fault(
                event, f"aliases expand past the limit of {MAX_ALIASED_CHARACTERS:,} characters"
            )
        self._reach(event, depth + anchor.depth)
        return anchor.value

    def _reach(self, event: Any, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise self._fault(event, _TOO_DEEP)
        self._deepest = max(self._deepest, depth)

    def _node(self, event: Any, depth: int) -> Any:
        if type(event) is yaml.ScalarEvent:
            return self._scalar(event)
        self._check_tag(event, _COLLECTION_TAGS)
        self._characters += 2
        self._reach(event, depth + 1)
        if type(event) is yaml.MappingStartEvent:
            return self._mapping(depth + 1)
        items = []
        while type(event := self._next()) is not yaml.SequenceEndEvent:
            items.append(self._value(event, depth + 1))
        return items

    def _check_tag(self, event: Any, known: set[str]) -> None:
        if event.tag is not None and event.tag not in known:
            raise self._fault(event, f"unknown tag {event.tag[:60]!r} (quote the value if it is text)")

    def _scalar(self, event: Any) -> Any:
        self._characters += len(event.value) + 2
        if event.tag in _TEXT_TAGS or (event.tag is None and event.style):
            return event.value
        self._check_tag(event, _RESOLVED_TAGS)
        try:
            return _plain_scalar(event.value)
        except ValueError as error:
            raise self._fault(event, str(error)) from None

    def _mapping(self, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        while type(event := self._next()) is not yaml.MappingEndEvent:
            key = self._value(event, depth)
            if isinstance(key, dict | list):
                raise self._fault(event, "a key must be text (is this a template that was not rendered?)")
            if (
                isinstance(key, str)
                and key != key.strip(_NO_BREAK_SPACE)
                and not getattr(event, "style", None)
            ):
                raise self._fault(event, "a key has no-break spaces around it (replace them with plain ones)")
            value = self._value(self._next(), depth)
            if key == "<<" and not getattr(event, "style", None):
                for other in value if isinstance(value, list) else [value]:
                    if not isinstance(other, dict):
                        raise self._fault(event, "<< takes a mapping or a list of mappings")
                    merged = other | merged
                continue
            name = key if isinstance(key, str) else json.dumps(key)
            if name in own and not self._last_key_wins:
                raise self._fault(event, f"key {name[:60]!r} is given twice")
            own[name] = value
        return merged | own if merged else own


def _describe_json_fault(error: json.JSONDecodeError) -> str:
    cut_short = error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated")
    cause = "the file ends too soon" if cut_short else error.msg.removesuffix(" at").lower()
    if error.doc.startswith(("//", "/*"), error.pos):
        cause = "it has no comments (YAML has #)"
    return f"{error.lineno}:{error.colno}: not valid JSON: {cause}"


def _describe_yaml_fault(error: yaml.YAMLError, text: str) -> str:
    if isinstance(error, yaml.reader.ReaderError):
        number = text.count("\n", 0, max(text.find(chr(error.character)), 0)) + 1
        return f"{number}: not text: it holds the control character U+{error.character:04X}"
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        return f" not valid YAML: {error}"
    mark = error.problem_mark
    if "nesting depth" in str(error.problem):  # libyaml looks ahead, and may meet its own limit first.
        return f"{mark.line + 1}: {_TOO_DEEP}"
    cause = f"{error.problem} {error.context}" if error.context else str(error.problem)
    start = max(mark.index - mark.column, 0)
    line = text[start : mark.index + 200].partition("\n")[0]
    cause += next((f" ({cure})" for sign, cure in _CURES if sign in line), "")
    return f"{mark.line + 1}:{mark.column + 1}: not valid YAML: {cause}"

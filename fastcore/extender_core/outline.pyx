"""Finds where JSON values begin and end, so that orjson is handed only the parts that Berth reads.

Nothing here decodes a value. A value that is passed over need only have balanced quotes and brackets.
"""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.string cimport memchr, memcmp, memcpy, strncasecmp


cdef inline const char* skip_space(const char* at, const char* end) noexcept:
    while at < end and at[0] in b" \n\r\t":
        at += 1
    return at


cdef inline const char* skip_string(const char* at, const char* end) noexcept:
    cdef const char* before
    while True:
        at = before = <const char*>memchr(at + 1, c'"', end - at - 1)
        if at == NULL:
            return NULL
        while before[-1] == c"\\":
            before -= 1
        if (at - before) % 2 == 0:
            return at + 1


cdef const char* skip_value(const char* at, const char* end) noexcept:
    """Returns the end of the value that starts at `at`, or NULL if there is no whole value."""
    cdef Py_ssize_t depth = 0
    if at == end or at[0] in b",:]}":
        return NULL
    if at[0] not in b'"[{':
        while at < end and at[0] not in b",]} \n\r\t":
            at += 1
        return at
    while at < end:
        if at[0] == c'"':
            at = skip_string(at, end)
        else:
            depth += (at[0] in b"[{") - (at[0] in b"]}")
            at += 1
        if depth == 0 or at == NULL:
            return at
    return NULL


def split(text not None, Py_ssize_t start, bint keyed=False, Py_ssize_t most=-1):
    """Returns views of the array items from `start` on, and the offset at which it stopped.

    It stops at the closing bracket, or before an item that is unfinished or badly separated.
    With `keyed`, it reads an object, whose keys and values alternate in the result.
    """
    cdef const unsigned char[::1] chars = text
    cdef list found = []
    if not 0 <= start < chars.shape[0]:
        return found, start
    cdef const char* first = <const char*>&chars[0]
    cdef const char* end = first + chars.shape[0]
    cdef const char* at = skip_space(first + start, end)
    view = memoryview(text)
    while len(found) != most:
        close = skip_value(at, end)
        after = skip_space(close, end) if close else end
        if after < end and after[0] == (c":" if keyed and len(found) % 2 == 0 else c","):
            after = skip_space(after + 1, end)
            if after == end or after[0] in b"]}":
                break
        elif after == end or after[0] not in b"]}":
            break
        found.append(view[at - first:close - first])
        at = after
    return found, at - first


def end_of_value(const unsigned char[::1] text not None, Py_ssize_t start):
    """Returns the offset after the value at `start`, or the text's length if that value is unfinished."""
    cdef const char* first = <const char*>&text[start] - start
    close = skip_value(first + start, first + text.shape[0])
    return close - first if close else text.shape[0]


@cython.final
cdef class Outline:
    """The keys to keep in an object, or in each object of an array. A key's value has an outline too.

    A value whose outline is None is kept whole. With `any_case`, keys match as they do in Go.
    """

    cdef list keys, inner
    cdef bint any_case

    def __cinit__(self, dict fields not None, bint any_case=False):
        self.keys = [f'"{key}"'.encode() for key in fields]
        self.inner = [<Outline?>each if each is not None else None for each in fields.values()]
        self.any_case = any_case

    def cut(self, text not None):
        """Returns the text without other keys and null fields. Malformed text is returned as it is."""
        cdef const unsigned char[::1] chars = text
        if chars.shape[0] == 0:
            return text
        cdef bytes kept = PyBytes_FromStringAndSize(NULL, chars.shape[0])
        cdef char* out = kept
        cdef const char* end = <const char*>&chars[0] + chars.shape[0]
        at = copy(self, skip_space(<const char*>&chars[0], end), end, &out, False)
        return kept[:out - <char*>kept] if at and skip_space(at, end) == end else text

    cdef const char* copy_member(self, const char* at, const char* end, char** out) noexcept:
        cdef Py_ssize_t index
        close = skip_string(at, end) if at < end and at[0] == c'"' else NULL
        value = skip_space(close, end) if close else end
        if value == end or value[0] != c":":
            return NULL
        value = skip_space(value + 1, end)
        if end - value >= 4 and memcmp(value, b"null", 4) == 0:
            return value + 4
        for index in range(len(self.keys)):
            key = <bytes>self.keys[index]
            if len(key) == close - at and (
                strncasecmp(key, at, len(key)) if self.any_case else memcmp(<char*>key, at, len(key))
            ) == 0:
                put(out, key, len(key), c":")
                return copy(<Outline>self.inner[index], value, end, out, False)
        if memchr(at, c"\\", close - at):  # Only orjson can tell what a key with an escape spells.
            put(out, at, close - at, c":")
            return copy(None, value, end, out, False)
        return skip_value(value, end)


cdef inline void put(char** out, const char* text, Py_ssize_t length, char mark) noexcept:
    memcpy(out[0], text, length)
    out[0] += length
    if mark:
        out[0][0] = mark
        out[0] += 1


cdef const char* copy(Outline outline, const char* at, const char* end, char** out, bint in_array) noexcept:
    """Copies what the outline keeps of one value. Returns the value's end, or NULL if it is malformed."""
    if outline is None or at == end or not (at[0] == c"{" or (at[0] == c"[" and not in_array)):
        close = skip_value(at, end)
        if close:
            put(out, at, close - at, 0)
        return close
    cdef char closing = c"}" if at[0] == c"{" else c"]"
    put(out, at, 1, 0)
    at = skip_space(at + 1, end)
    cdef bint more = at == end or at[0] != closing
    while more:
        before = out[0]
        at = outline.copy_member(at, end, out) if closing == c"}" else copy(outline, at, end, out, True)
        at = skip_space(at, end) if at else end
        if at == end or (at[0] != c"," and at[0] != closing):
            return NULL
        more = at[0] == c","
        if more:
            put(out, at, out[0] != before, 0)
            at = skip_space(at + 1, end)
    out[0] -= out[0][-1] == c","
    put(out, at, 1, 0)
    return at + 1

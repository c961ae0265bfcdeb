"""Finds where JSON values begin and end, so that orjson is handed only the parts that Berth reads.

Nothing here decodes a value. A value that is passed over need only have balanced quotes and brackets.
"""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.mem cimport PyMem_Free, PyMem_Malloc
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
    if not 0 <= start < text.shape[0]:
        raise IndexError(f"no offset {start}")
    cdef const char* first = <const char*>&text[0]
    close = skip_value(first + start, first + text.shape[0])
    return close - first if close else text.shape[0]


cdef struct Field:
    const char* key  # The key includes its quotes.
    Py_ssize_t length
    const Fields* inner  # NULL keeps the value whole.


cdef struct Fields:
    Field* each
    Py_ssize_t count
    bint any_case, apart


@cython.final
@cython.no_gc
cdef class Outline:
    """The keys to keep in an object, or in each object of an array. A key's value has an outline too.

    A value whose outline is None is kept whole. With `any_case`, keys match as they do in Go.
    `divide` moves a value whose outline is `apart` into a second object.
    """

    cdef Fields fields
    cdef list kept_alive

    def __cinit__(self, dict fields not None, bint any_case=False, bint apart=False):
        cdef Outline inner
        cdef bytes key
        self.kept_alive = [(f'"{name}"'.encode(), each) for name, each in fields.items()]
        self.fields = Fields(<Field*>PyMem_Malloc(len(fields) * sizeof(Field)), 0, any_case, apart)
        if self.fields.each == NULL:
            raise MemoryError()
        for key, inner in self.kept_alive:
            self.fields.each[self.fields.count] = Field(key, len(key), NULL)
            if inner is not None:
                self.fields.each[self.fields.count].inner = &inner.fields
            self.fields.count += 1

    def __dealloc__(self):
        PyMem_Free(self.fields.each)

    def cut(self, text not None):
        """Returns the text without other keys and null fields. Malformed text is returned as it is."""
        return self.divide(text)[0]

    cpdef tuple divide(self, text):
        """Returns what `cut` does, and an object of the values set apart. Each leaves a 0 behind."""
        cdef Py_buffer chars
        cdef char* out[2]
        PyObject_GetBuffer(text, &chars, PyBUF_SIMPLE)
        cdef const char* end = <const char*>chars.buf + chars.len
        cdef char* kept = <char*>PyMem_Malloc(2 * (chars.len + 2))
        try:
            if kept == NULL:
                raise MemoryError()
            apart = kept + chars.len + 2
            out[0], out[1], apart[0] = kept, apart + 1, c"{"
            at = copy(&self.fields, skip_space(<const char*>chars.buf, end), end, out, False)
            if at == NULL or skip_space(at, end) != end:
                return text, b"{}"
            close_with(&out[1], c"}")
            return kept[:out[0] - kept], apart[:out[1] - apart]
        finally:
            PyMem_Free(kept)
            PyBuffer_Release(&chars)


cdef inline void put(char** out, const char* text, Py_ssize_t length, char mark) noexcept:
    memcpy(out[0], text, length)
    out[0] += length
    if mark:
        out[0][0] = mark
        out[0] += 1


cdef inline void close_with(char** out, char bracket) noexcept:
    out[0] -= out[0][-1] == c","
    put(out, &bracket, 1, 0)


cdef const char* copy_member(const Fields* fields, const char* at, const char* end, char** out) noexcept:
    cdef Field field
    close = skip_string(at, end) if at < end and at[0] == c'"' else NULL
    value = skip_space(close, end) if close else end
    if value == end or value[0] != c":":
        return NULL
    value = skip_space(value + 1, end)
    if end - value >= 4 and memcmp(value, b"null", 4) == 0:
        return value + 4
    cdef Py_ssize_t length = close - at
    for field in fields.each[:fields.count]:
        if field.length != length or (
            strncasecmp(field.key, at, length) if fields.any_case else memcmp(field.key, at, length)
        ):
            continue
        put(out, field.key, field.length, c":")
        if field.inner == NULL or not field.inner.apart:
            return copy(field.inner, value, end, out, False)
        put(out, b"0", 1, 0)
        put(&out[1], field.key, field.length, c":")
        close = copy(NULL, value, end, &out[1], False)
        put(&out[1], b",", 1, 0)
        return close
    if memchr(at, c"\\", length):  # Only orjson can tell what a key with an escape spells.
        put(out, at, length, c":")
        return copy(NULL, value, end, out, False)
    return skip_value(value, end)


cdef const char* copy(const Fields* fields, const char* at, const char* end, char** out,
                      bint in_array) noexcept:
    """Copies what is kept of one value to `out[0]`. Returns the value's end, or NULL if it is malformed."""
    if fields == NULL or at == end or not (at[0] == c"{" or (at[0] == c"[" and not in_array)):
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
        at = copy_member(fields, at, end, out) if closing == c"}" else copy(fields, at, end, out, True)
        at = skip_space(at, end) if at else end
        if at == end or (at[0] != c"," and at[0] != closing):
            return NULL
        more = at[0] == c","
        if more:
            put(out, at, out[0] != before, 0)
            at = skip_space(at + 1, end)
    close_with(out, closing)
    return at + 1

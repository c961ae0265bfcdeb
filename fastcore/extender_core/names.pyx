"""Node names to rows, looked up straight from a request's bytes without making strings."""

import orjson

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING
from cpython.list cimport PyList_GET_ITEM
from cpython.mem cimport PyMem_Free
from libc.stdint cimport uint64_t
from libc.string cimport memcmp, memcpy, memset

from extender_core.column cimport grown

cdef extern from *:
    void prefetch "__builtin_prefetch"(const void* address) noexcept

cdef uint64_t GOLDEN_RATIO = 0x9E3779B97F4A7C15ULL


cdef inline uint64_t mixed(uint64_t state, uint64_t word) noexcept:
    state = (state ^ word) * GOLDEN_RATIO
    return state ^ (state >> 32)


cdef inline uint32_t digest(const char* key, size_t length) noexcept:
    cdef uint64_t state = length, word = 0
    cdef size_t at = 0
    if length < 8:
        memcpy(&word, key, length)
    else:
        while at + 8 < length:
            memcpy(&word, key + at, 8)
            state = mixed(state, word)
            at += 8
        memcpy(&word, key + length - 8, 8)
    return <uint32_t>(mixed(mixed(state, word), 0))


@cython.final
cdef class NameTable:
    def __cinit__(self):
        self.names = [None]
        self.keys = [b""]
        self.rows = {}
        self._free = []
        self._grow()

    def __dealloc__(self):
        PyMem_Free(self._entries)
        PyMem_Free(self._buckets)

    cdef int32_t find(self, const char* key, size_t length) noexcept:
        return self.find_from(self.first_guess(self.bucket_of(key, length), length), key, length)

    cdef int32_t bucket_of(self, const char* key, size_t length) noexcept:
        """Also starts to fetch that bucket, so that a run of look-ups waits for memory once."""
        cdef int32_t bucket = digest(key, length) & (self._capacity - 1)
        prefetch(&self._buckets[bucket])
        return bucket

    cdef int32_t first_guess(self, int32_t bucket, size_t length) noexcept:
        """Likewise starts to fetch the bucket's first row."""
        cdef int32_t row = self._buckets[bucket]
        prefetch(&self._entries[row])
        prefetch(&self._entries[row].start[min(length, <size_t>SHORT_KEY - 1)])
        return row

    cdef int32_t find_from(self, int32_t row, const char* key, size_t length) noexcept:
        cdef size_t held_length
        cdef const char* held
        while row != NOWHERE:
            held = self.key(row, &held_length)
            if held_length == length and memcmp(held, key, length) == 0:
                break
            row = self._entries[row].next
        return row

    cdef const char* key(self, int32_t row, size_t* length) noexcept:
        length[0] = self._entries[row].length
        if length[0] <= SHORT_KEY:
            return self._entries[row].start
        return PyBytes_AS_STRING(<object>PyList_GET_ITEM(self.keys, row))

    cdef int32_t intern(self, str name) except -1:
        cdef int32_t row = self.rows.get(name, NOWHERE)
        if row != NOWHERE:
            return row
        cdef bytes key = orjson.dumps(name)[1:-1]
        if self._free:
            row = self._free.pop()
        else:
            row = len(self.names)
            # Half empty, to keep the chains short.
            if 2 * <uint32_t>row >= self._capacity:
                self._grow()
            self.names.append(None)
            self.keys.append(b"")
        self.names[row], self.keys[row], self.rows[name] = name, key, row
        self._entries[row].length = len(key)
        memcpy(self._entries[row].start, <const char*>key, min(len(key), SHORT_KEY))
        self._link(row)
        return row

    cdef int forget(self, int32_t row) except -1:
        cdef int32_t* link = self._bucket(row)
        while link[0] != row:
            link = &self._entries[link[0]].next
        link[0] = self._entries[row].next
        del self.rows[self.names[row]]
        self.names[row] = None
        self._free.append(row)
        return 0

    cdef int _grow(self) except -1:
        cdef uint32_t capacity = max(<uint32_t>64, 2 * self._capacity)
        self._entries = <Entry*>grown(self._entries, self._capacity, capacity, sizeof(Entry))
        self._buckets = <int32_t*>grown(self._buckets, self._capacity, capacity, sizeof(int32_t))
        self._capacity = capacity
        memset(self._buckets, 0, capacity * sizeof(int32_t))
        for row in self.rows.values():
            self._link(row)
        return 0

    cdef int32_t* _bucket(self, int32_t row) noexcept:
        cdef size_t length
        cdef const char* key = self.key(row, &length)
        return &self._buckets[digest(key, length) & (self._capacity - 1)]

    cdef void _link(self, int32_t row) noexcept:
        cdef int32_t* bucket = self._bucket(row)
        self._entries[row].next = bucket[0]
        bucket[0] = row

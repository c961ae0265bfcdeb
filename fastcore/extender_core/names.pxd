from libc.stdint cimport int32_t, uint32_t

cdef enum:
    NOWHERE = 0  # the row of a name that is not in the table; never given to a node
    SHORT_KEY = 80


cdef struct Entry:
    uint32_t length
    int32_t next            # the next row in the same bucket
    char start[SHORT_KEY]   # the key's first bytes, here so that a look-up follows no pointer


cdef class NameTable:
    cdef list names         # by row; None for a free row
    cdef list keys          # by row: the name as it stands between JSON's quotes
    cdef dict rows          # by name
    cdef object _free
    cdef Entry* _entries
    cdef int32_t* _buckets
    cdef uint32_t _capacity  # of both arrays; a power of two

    cdef int32_t find(self, const char* key, size_t length) noexcept
    cdef int32_t bucket_of(self, const char* key, size_t length) noexcept
    cdef int32_t first_guess(self, int32_t bucket, size_t length) noexcept
    cdef int32_t find_from(self, int32_t row, const char* key, size_t length) noexcept
    cdef const char* key(self, int32_t row, size_t* length) noexcept
    cdef int32_t intern(self, str name) except -1
    cdef int forget(self, int32_t row) except -1
    cdef int _grow(self) except -1
    cdef int32_t* _bucket(self, int32_t row) noexcept
    cdef void _link(self, int32_t row) noexcept

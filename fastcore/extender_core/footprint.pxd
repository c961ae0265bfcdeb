from libc.stdint cimport int64_t


cdef class Footprint:
    cdef readonly dict requests  # resource -> amount; the pod's slot is `pods: 1`
    cdef readonly dict limits
    cdef readonly tuple ports
    cdef readonly dict corrections  # column -> signed amount; only scores read these
    cdef Py_hash_t _hash
    cdef tuple columns           # the ledger's names for the requests, the limits and the corrections
    cdef int64_t* amounts        # in the order of `columns`

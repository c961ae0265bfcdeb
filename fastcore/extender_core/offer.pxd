from cpython.object cimport PyObject
from libc.stdint cimport int32_t, uint8_t

from extender_core.ledger cimport Ledger


# From best to worst. A check can only make a verdict worse.
cpdef enum Verdict:
    PASSED
    CROWDED     # passes, but assumed pods may take over half of the room that is at stake
    CONTESTED   # fits only if assumed pods land elsewhere
    UNSEEN      # the ledger has no such node
    LEFT_OUT    # passes, but better nodes were kept in its place
    REFUSED


cdef class Reason:
    cdef readonly str rule
    cdef readonly str text
    cdef readonly bint resolvable   # whether evicting pods could help, in kube-scheduler's sense
    cdef readonly str code          # which of the rule's refusals it is, for programs
    cdef readonly object subject    # what it is about, such as a taint or a queue's name
    cdef readonly tuple holders     # the pods in the way, where those are the same for every node
    cdef bytes quoted               # the text as a JSON string


cdef struct Key:
    const char* text
    size_t length


cdef class Offer:
    # The arrays have one item for each offered node, in the order of the call.
    cdef Ledger ledger
    cdef Py_ssize_t size
    cdef int32_t* rows
    cdef uint8_t* verdicts
    cdef PyObject** reasons     # read only where the verdict is CONTESTED or REFUSED
    cdef double* scores
    cdef list kept_alive        # the owners of `reasons`
    cdef dict strangers         # position -> name, as between JSON's quotes, where the row is NOWHERE

    cdef int allocate(self, Py_ssize_t capacity) except -1
    cdef int scan(self, object text) except -1
    cdef int look_up(self, const Key* keys, Py_ssize_t count) except -1
    cpdef reset(self)
    cdef str name(self, Py_ssize_t at)


cdef inline bint passes(uint8_t verdict) noexcept nogil:
    return verdict <= CROWDED

"""An offer's verdicts and scores, written as JSON without making an object for each node."""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from libc.math cimport INFINITY
from libc.string cimport memcpy

from extender_core.names cimport NOWHERE
from extender_core.offer cimport CONTESTED, REFUSED, UNSEEN, Offer, Reason, passes

cdef enum:
    TOP_SCORE = 10
    PUNCTUATION = 32  # the most that is written around one name

# Scores this close differ only by rounding, and stretching would make much of it.
cdef double NOISE = 1e-12


@cython.final
cdef class Writer:
    cdef char* start
    cdef size_t length, capacity

    def __dealloc__(self):
        PyMem_Free(self.start)

    cdef inline int reserve(self, size_t more) except -1:
        cdef char* larger
        if self.length + more > self.capacity:
            larger = <char*>PyMem_Realloc(self.start, 2 * (self.length + more))
            if larger == NULL:
                raise MemoryError()
            self.start, self.capacity = larger, 2 * (self.length + more)
        return 0

    cdef inline void put(self, const char* text, size_t length) noexcept:
        memcpy(self.start + self.length, text, length)
        self.length += length

    cdef int write(self, bytes text) except -1:
        self.reserve(len(text) + 1)
        self.put(text, len(text))
        return 0

    cdef inline int name(self, Offer offer, Py_ssize_t at, const char* before, size_t before_size) except -1:
        """Write `before` and a node's name, and leave room for some punctuation after it."""
        cdef size_t length
        cdef const char* key
        cdef bytes stranger
        if offer.rows[at] == NOWHERE:
            stranger = offer.strangers[at]
            key, length = stranger, len(stranger)
        else:
            key = offer.ledger.table.key(offer.rows[at], &length)
        self.reserve(length + PUNCTUATION)
        self.put(before, before_size)
        self.put(key, length)
        return 0

    cdef int close(self, bytes bracket) except -1:
        if self.start[self.length - 1] == c",":
            self.length -= 1
        return self.write(bracket)

    cdef bytes finish(self):
        return PyBytes_FromStringAndSize(self.start, self.length)


cdef int write_failures(Writer writer, Offer offer, Reason unseen, bint resolvable,
                        Py_ssize_t most) except -1:
    cdef Py_ssize_t at
    cdef Reason reason
    for at in range(offer.size):
        if offer.verdicts[at] in (CONTESTED, UNSEEN, REFUSED):
            if most == 0:
                break
            most -= 1
            reason = unseen if offer.verdicts[at] == UNSEEN else <Reason>offer.reasons[at]
            if reason.resolvable == resolvable:
                writer.name(offer, at, b'"', 1)
                writer.put(b'":', 2)
                writer.write(reason.quoted)
                writer.put(b",", 1)
    return writer.close(b"}")


def filter_result(Offer offer not None, Reason unseen not None, list items=None, Py_ssize_t most_reasons=-1):
    """An ExtenderFilterResult. `items` has the JSON of each node, if the call sent whole nodes."""
    cdef Writer writer = Writer()
    cdef Py_ssize_t at
    if items is None:
        writer.write(b'{"NodeNames":[')
        for at in range(offer.size):
            if passes(offer.verdicts[at]):
                writer.name(offer, at, b'"', 1)
                writer.put(b'",', 2)
        writer.close(b"]")
    else:
        writer.write(b'{"Nodes":{"items":[')
        writer.write(b",".join([items[at] for at in range(offer.size) if passes(offer.verdicts[at])]))
        writer.write(b"]}")
    writer.write(b',"FailedNodes":{')
    write_failures(writer, offer, unseen, True, max(most_reasons, -1))
    writer.write(b',"FailedAndUnresolvableNodes":{')
    write_failures(writer, offer, unseen, False, max(most_reasons, -1))
    writer.write(b"}")
    return writer.finish()


@cython.cdivision(True)
def priority_list(Offer offer not None, Py_ssize_t favourite=-1):
    """A HostPriorityList, stretched over 0 to 10 and without the zeros, which kube-scheduler assumes.

    The node at position `favourite` stands alone at the top.
    """
    cdef Writer writer = Writer()
    cdef double least = INFINITY, most = -INFINITY
    cdef Py_ssize_t at
    cdef int score, highest = TOP_SCORE if favourite < 0 else TOP_SCORE - 1
    cdef char digit
    for at in range(offer.size):
        if passes(offer.verdicts[at]):
            least, most = min(least, offer.scores[at]), max(most, offer.scores[at])
    cdef double stretch = TOP_SCORE / (most - least) if NOISE < most - least < INFINITY else 0
    writer.write(b"[")
    for at in range(offer.size):
        if not passes(offer.verdicts[at]):
            continue
        score = min(highest, <int>((offer.scores[at] - least) * stretch + 0.5)) if stretch else 0
        if at == favourite:
            score = TOP_SCORE if stretch else 1
        if score > 0:
            writer.name(offer, at, b'{"Host":"', 9)
            writer.put(b'","Score":1', 11 if score == TOP_SCORE else 10)
            digit = c"0" + score % 10
            writer.put(&digit, 1)
            writer.put(b"},", 2)
    writer.close(b"]")
    return writer.finish()

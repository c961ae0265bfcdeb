"""The footprint of a pod that is not bound yet, charged to the nodes where it may land."""

cimport cython
from cpython.mem cimport PyMem_Free
from libc.stdint cimport int32_t

from extender_core.column cimport grown, wide
from extender_core.footprint cimport Footprint
from extender_core.ledger cimport ASSUMED, EXPECTED, Ledger, Plane
from extender_core.offer cimport Offer, passes


@cython.final
@cython.no_gc
cdef class AssumedCharge:
    cdef Ledger ledger
    cdef Plane plane
    cdef Footprint footprint
    cdef int32_t* rows
    cdef Py_ssize_t count
    cdef bint posted

    def __cinit__(self, Offer offer not None, int plane, Footprint footprint not None, Py_ssize_t only=-1):
        """Covers the nodes that passed, or the one at position `only`."""
        if plane not in (ASSUMED, EXPECTED) or only >= offer.size:
            raise ValueError("no such plane or position")
        self.ledger, self.plane, self.footprint = offer.ledger, <Plane>plane, footprint
        cdef const wide* present = self.ledger.present.cells(self.ledger.rows())
        cdef Py_ssize_t at, first = max(only, 0), last = offer.size if only < 0 else only + 1, count = 0
        for at in range(first, last):
            count += passes(offer.verdicts[at])
        self.rows = <int32_t*>grown(NULL, 0, count, sizeof(int32_t))
        for at in range(first, last):
            if passes(offer.verdicts[at]) and present[offer.rows[at]]:
                self.rows[self.count] = offer.rows[at]
                self.count += 1

    def __dealloc__(self):
        PyMem_Free(self.rows)

    def __len__(self):
        return self.count

    @property
    def first_row(self):
        return self.rows[0] if self.count else 0

    def nodes(self):
        return list(filter(None, [self.ledger.name(row) for row in self.rows[:self.count]]))

    def without(self, int32_t row):
        """A copy that leaves out one row. It is not posted yet."""
        cdef AssumedCharge other = AssumedCharge(Offer.of(self.ledger, []), self.plane, self.footprint)
        cdef int32_t each
        other.rows = <int32_t*>grown(other.rows, 0, self.count, sizeof(int32_t))
        for each in self.rows[:self.count]:
            if each != row:
                other.rows[other.count] = each
                other.count += 1
        return other

    def post(self, bint posted):
        """Put the charge in the ledger, or take it out again."""
        if posted != self.posted:
            self.ledger.post(self.plane, self.footprint, self.rows, self.count, 1 if posted else -1)
            self.posted = posted

"""Terms that add to the offered nodes' scores, and the choice of the best nodes. Higher is better."""

cimport cython
from cpython.mem cimport PyMem_Free
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcmp, memcpy

from extender_core.column cimport Column, approximate, grown, wide
from extender_core.footprint cimport Footprint
from extender_core.ledger cimport ALLOCATABLE, EXPECTED, REQUESTED, RESERVED
from extender_core.names cimport NOWHERE
from extender_core.offer cimport CROWDED, LEFT_OUT, Offer, passes


cdef struct Usage:
    const wide* allocatable
    const wide* requested
    const wide* reserved
    const wide* expected
    double asked


cdef Usage usage_of(Offer offer, str resource, Footprint footprint) except *:
    cdef Usage usage
    usage.allocatable = cells(offer, ALLOCATABLE, resource)
    usage.requested = cells(offer, REQUESTED, resource)
    usage.reserved = cells(offer, RESERVED, resource)
    usage.expected = cells(offer, EXPECTED, resource)
    usage.asked = footprint.requests.get(resource, 0)
    return usage


cdef const wide* cells(Offer offer, int plane, str resource) except NULL:
    return offer.ledger.column(plane, resource).cells(offer.ledger.rows())


cdef inline double free(const Usage* usage, int32_t row) noexcept:
    """Reserved room, and room that assumed pods are expected to take, count as used."""
    cdef wide left = usage.allocatable[row] - usage.requested[row] - usage.reserved[row] - usage.expected[row]
    return approximate(left) if left > 0 else 0


@cython.cdivision(True)
cdef inline double free_share(const Usage* usage, int32_t row, double taken) noexcept:
    cdef double left = free(usage, row) - taken
    return left / approximate(usage.allocatable[row]) if left > 0 else 0


def add_free_share(Offer offer not None, Footprint footprint not None, str resource not None, double weight):
    """Add `weight` x the share of a resource that each node would have left. A negative weight packs."""
    cdef Usage usage = usage_of(offer, resource, footprint)
    cdef const int32_t* rows = offer.rows
    cdef double* scores = offer.scores
    cdef Py_ssize_t at
    for at in range(offer.size):
        scores[at] += weight * free_share(&usage, rows[at], usage.asked)


def subtract_stranding(Offer offer not None, Footprint footprint not None, str scarce not None, *,
                       double intruding, double stranding, double leaving, tuple supply=None):
    """Protect a scarce resource, such as GPUs, on the nodes that have it.

    An idle unit is stranded as far as its share of the node's cpu or memory is gone. The costs are:
    intruding:  for a pod that asks for none of it
    stranding:  for each unit that this pod strands
    leaving:    for each unit left idle by a pod that asks for some, so that whole nodes stay whole

    For a resource that is not in the ledger, `supply` has a column of the units, a column of those
    in use, and how many the pod asks for.
    """
    cdef Usage units = usage_of(offer, scarce, footprint)
    cdef Usage cpu = usage_of(offer, "cpu", footprint), memory = usage_of(offer, "memory", footprint)
    cdef double total, idle, left, before, after
    cdef Py_ssize_t at
    cdef int32_t row
    cdef Column present, used
    if supply is not None:
        present, used, units.asked = <Column?>supply[0], <Column?>supply[1], supply[2]
        units.allocatable = present.cells(offer.ledger.rows())
        units.requested = used.cells(offer.ledger.rows())
    for at in range(offer.size):
        row = offer.rows[at]
        if units.allocatable[row] == 0:
            continue
        total, idle = approximate(units.allocatable[row]), free(&units, row)
        left = max(0.0, idle - units.asked)
        before = idle - total * min(free_share(&cpu, row, 0), free_share(&memory, row, 0))
        after = left - total * min(free_share(&cpu, row, cpu.asked), free_share(&memory, row, memory.asked))
        offer.scores[at] -= stranding * (max(0.0, after) - max(0.0, before))
        offer.scores[at] -= leaving * left if units.asked else intruding


def subtract_column(Offer offer not None, Column column not None, double weight):
    cdef const wide* values = column.cells(offer.ledger.rows())
    cdef Py_ssize_t at
    for at in range(offer.size):
        offer.scores[at] -= weight * approximate(values[offer.rows[at]])


@cython.cdivision(True)
def subtract_siblings(Offer offer not None, dict siblings not None, Column zones not None, *,
                      double on_node, double in_zone, double weight):
    """Take up to `weight` from nodes for the `siblings`, counted by row, on them and in their zone."""
    cdef Py_ssize_t at, row, height = offer.ledger.rows()
    cdef const wide* zone = zones.cells(height)
    cdef double count, least = INFINITY, most = -INFINITY
    cdef double* by_row = <double*>grown(NULL, 0, 2 * height + offer.size, sizeof(double))
    cdef double* by_zone = by_row + height
    cdef double* cost = by_zone + height
    try:
        for row, count in siblings.items():
            if 0 <= row < height:
                by_row[row] = count
                by_zone[<size_t><int64_t>zone[row] % height] += count
        by_zone[0] = 0  # nodes without a zone don't share one
        for at in range(offer.size):
            row = offer.rows[at]
            cost[at] = on_node * by_row[row] + in_zone * by_zone[<size_t><int64_t>zone[row] % height]
            if passes(offer.verdicts[at]):
                least, most = min(least, cost[at]), max(most, cost[at])
        if most > least:
            for at in range(offer.size):
                offer.scores[at] -= weight * (cost[at] - least) / (most - least)
    finally:
        PyMem_Free(by_row)


def best(Offer offer not None):
    """The position of the first passing node with the highest score, or -1."""
    cdef Py_ssize_t at, found = -1
    for at in range(offer.size):
        if passes(offer.verdicts[at]) and (found < 0 or offer.scores[at] > offer.scores[found]):
            found = at
    return found


def clear(Offer offer not None):
    cdef Py_ssize_t at
    for at in range(offer.size):
        offer.scores[at] = 0


@cython.cdivision(True)
def add_stretched(Offer offer not None, Offer other not None, double points):
    """Add the scores of another offer of the same nodes, stretched from 0 to `points` where they pass."""
    if other.size != offer.size:
        raise ValueError("the offers differ in size")
    cdef double least = INFINITY, most = -INFINITY
    cdef Py_ssize_t at
    for at in range(offer.size):
        if passes(offer.verdicts[at]):
            least, most = min(least, other.scores[at]), max(most, other.scores[at])
    # Scores that are closer than this differ only by rounding.
    for at in range(offer.size if most - least > 1e-12 else 0):
        offer.scores[at] += points * (other.scores[at] - least) / (most - least)


def twin(Offer offer not None):
    """An offer of the same nodes, to hold other scores."""
    cdef Offer other = Offer(offer.ledger)
    other.allocate(offer.size)
    other.size, other.strangers = offer.size, offer.strangers.copy()
    memcpy(other.rows, offer.rows, offer.size * sizeof(int32_t))
    other.reset()
    return other


def count_passing(Offer offer not None):
    cdef Py_ssize_t at, count = 0
    for at in range(offer.size):
        count += passes(offer.verdicts[at])
    return count


def keep_only(Offer offer not None, Py_ssize_t position):
    """Leave out every other node that passed."""
    cdef Py_ssize_t at
    for at in range(offer.size):
        if passes(offer.verdicts[at]) and at != position:
            offer.verdicts[at] = LEFT_OUT


def pick_best(Offer offer not None, double luck):
    """The position of a passing node with the highest score, or -1.

    `luck`, from 0 to 1, picks among equals. If it is negative, the first name in alphabetical order wins.
    """
    cdef Py_ssize_t at, found = -1, equals = 0
    for at in range(offer.size):
        if not passes(offer.verdicts[at]):
            continue
        if found < 0 or offer.scores[at] > offer.scores[found]:
            found, equals = at, 1
        elif offer.scores[at] == offer.scores[found]:
            equals += 1
    if equals < 2:
        return found
    cdef double top = offer.scores[found]
    cdef Py_ssize_t skip = min(<Py_ssize_t>(luck * equals), equals - 1) if 0 <= luck <= 1 else -1
    for at in range(found, offer.size):
        if passes(offer.verdicts[at]) and offer.scores[at] == top:
            if skip == 0:
                return at
            if skip > 0:
                skip -= 1
            elif sorts_before(offer, at, found):
                found = at
    return found


cdef inline bint sorts_before(Offer offer, Py_ssize_t one, Py_ssize_t other) noexcept:
    if offer.rows[one] == NOWHERE or offer.rows[other] == NOWHERE:
        return False
    cdef size_t length, other_length
    cdef const char* key = offer.ledger.table.key(offer.rows[one], &length)
    cdef const char* other_key = offer.ledger.table.key(offer.rows[other], &other_length)
    cdef int order = memcmp(key, other_key, min(length, other_length))
    return order < 0 or (order == 0 and length < other_length)


def name_at(Offer offer not None, Py_ssize_t position):
    if not 0 <= position < offer.size:
        raise IndexError(f"no node at position {position}")
    return offer.name(position)


def leave_out_crowded(Offer offer not None, Py_ssize_t spared):
    cdef Py_ssize_t at
    for at in range(offer.size):
        if offer.verdicts[at] == CROWDED and at != spared:
            offer.verdicts[at] = LEFT_OUT


cdef inline bint is_worse(const double* scores, int32_t one, int32_t other) noexcept:
    return scores[one] < scores[other] or (scores[one] == scores[other] and one > other)


cdef void sift_down(int32_t* heap, Py_ssize_t size, Py_ssize_t at, const double* scores) noexcept:
    cdef Py_ssize_t child = 2 * at + 1
    while child < size:
        if child + 1 < size and is_worse(scores, heap[child + 1], heap[child]):
            child += 1
        if not is_worse(scores, heap[child], heap[at]):
            return
        heap[at], heap[child] = heap[child], heap[at]
        at, child = child, 2 * child + 1


def keep_best(Offer offer not None, Py_ssize_t count):
    """Leave out all but the `count` best nodes that passed. Of equals, the earlier stays."""
    if not 0 < count < offer.size:
        return
    cdef int32_t* heap = <int32_t*>grown(NULL, 0, count, sizeof(int32_t))  # the worst kept node on top
    cdef Py_ssize_t size = 0, parent
    cdef int32_t at
    for at in range(offer.size):
        if not passes(offer.verdicts[at]):
            continue
        if size < count:
            heap[size] = at
            size += 1
            if size == count:
                for parent in range(count >> 1, -1, -1):
                    sift_down(heap, count, parent, offer.scores)
        elif is_worse(offer.scores, heap[0], at):
            offer.verdicts[heap[0]] = LEFT_OUT
            heap[0] = at
            sift_down(heap, count, 0, offer.scores)
        else:
            offer.verdicts[at] = LEFT_OUT
    PyMem_Free(heap)

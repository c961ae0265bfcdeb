"""The arithmetic of kube-scheduler's score plugins. Each adds its weighted score to the nodes that passed.

Scores are whole numbers held in doubles. A quotient of whole numbers below 2**53 truncates exactly as Go's
integer division does, and is several times as quick.
"""

cimport cython
from cpython.mem cimport PyMem_Free
from libc.math cimport INFINITY, fabs, log, sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t

from extender_core.column cimport Column, approximate, grown, wide
from extender_core.ledger cimport ALLOCATABLE, EXPECTED, REQUESTED, RESERVED, Ledger
from extender_core.offer cimport Offer, passes

cdef enum:
    TOP = 100  # the highest score of a plugin


cdef inline double whole(double value) noexcept:
    """Truncates toward zero. No score comes near the bounds, which keep the cast defined."""
    return <double><int64_t>value if -1e18 < value < 1e18 else 0


@cython.final
@cython.no_gc
@cython.internal
@cython.freelist(8)
cdef class Scratch:
    """Zeroed numbers that are freed with this object."""
    cdef double* cells
    cdef Py_ssize_t size

    def __dealloc__(self):
        PyMem_Free(self.cells)


cdef Scratch zeros(Py_ssize_t size):
    cdef Scratch scratch = Scratch.__new__(Scratch)
    scratch.cells = <double*>grown(NULL, 0, size, sizeof(double))
    scratch.size = size
    return scratch


cdef const wide* cells(Ledger ledger, int plane, str name) except? NULL:
    """NULL stands for a column of zeros, which then costs no trips to memory."""
    cdef Column column = (<dict>ledger._planes[plane]).get(name)
    if column is None or column.charges == 0:
        return NULL
    return column.cells(ledger.rows())


cdef int add_cells(Offer offer, int plane, str name, double* sums) except -1:
    cdef const wide* values = cells(offer.ledger, plane, name)
    cdef const int32_t* rows = offer.rows
    cdef Py_ssize_t at
    if values != NULL:
        for at in range(offer.size):
            sums[at] += approximate(values[rows[at]])
    return 0


cdef Scratch read_usage(Offer offer, list resources):
    """For each resource in turn: what each node has, and then what it has used."""
    cdef Scratch usage = zeros(2 * len(resources) * offer.size)
    cdef double* at = usage.cells
    cdef tuple resource
    cdef Py_ssize_t index
    for resource in resources:
        add_cells(offer, ALLOCATABLE, resource[0], at)
        at += offer.size
        for index in range(3, len(resource)):
            add_cells(offer, REQUESTED, resource[index], at)
            add_cells(offer, EXPECTED, resource[index], at)
        add_cells(offer, REQUESTED, resource[0], at)
        add_cells(offer, EXPECTED, resource[0], at)
        add_cells(offer, RESERVED, resource[0], at)
        at += offer.size
    return usage


@cython.cdivision(True)
cdef int draw(tuple shape, double* scores) except -1:
    """Fills in the score of each utilization from 0 to 100."""
    cdef int64_t at = 0, left = -1, left_score = 0, right, right_score
    for right, right_score in shape:
        if not (left < right <= TOP and 0 <= right and 0 <= right_score <= TOP):
            raise ValueError("a shape must rise from 0 to 100, with scores in that range")
        while at <= right:
            if left < 0:
                scores[at] = right_score
            else:
                scores[at] = left_score + (right_score - left_score) * (at - left) // (right - left)
            at += 1
        left, left_score = right, right_score
    while at <= TOP:
        scores[at] = left_score
        at += 1
    return 0


@cython.cdivision(True)
def add_allocation(Offer offer not None, list resources not None, double weight, *, bint most=False,
                   tuple shape not None=()):
    """NodeResourcesFit: LeastAllocated, or MostAllocated, or with a shape, RequestedToCapacityRatio.

    A resource is its name, its weight, what the pod asks, and any more columns that count as used.
    """
    cdef Py_ssize_t at, size = offer.size
    cdef Scratch usage = read_usage(offer, resources), totals = zeros(2 * size)
    cdef double* sums = totals.cells
    cdef double* weights = sums + size
    cdef const double* has = usage.cells
    cdef double[TOP + 1] by_utilization
    cdef double own_weight, asked, used, score
    cdef bint shaped = len(shape) > 0
    if shaped:
        draw(shape, by_utilization)
    for resource in resources:
        own_weight, asked = resource[1], resource[2]
        for at in range(size):
            if has[at] <= 0:
                continue
            used = max(0.0, min(has[size + at] + asked, has[at]))
            score = <int>((used if most or shaped else has[at] - used) * TOP / has[at])
            if shaped:
                score = by_utilization[<int>score]
                if score == 0:
                    continue
            sums[at] += score * own_weight
            weights[at] += own_weight
        has += 2 * size
    for at in range(size):
        if weights[at] > 0:
            offer.scores[at] += weight * whole(sums[at] / weights[at] + (0.5 if shaped else 0))


@cython.cdivision(True)
cdef inline double balance(const double* has, Py_ssize_t size, const double* asked, double* shares,
                           Py_ssize_t resources) noexcept:
    cdef Py_ssize_t index, count = 0
    cdef double total = 0, squares = 0, deviation = 0
    for index in range(resources):
        if has[0] > 0:
            shares[count] = min(1.0, (has[size] + asked[index]) / has[0])
            total += shares[count]
            count += 1
        has += 2 * size
    if count == 2:
        deviation = fabs((shares[0] - shares[1]) / 2)
    elif count > 2:
        for index in range(count):
            squares += (shares[index] - total / count) * (shares[index] - total / count)
        deviation = sqrt(squares / count)
    return whole((1 - deviation) * TOP)


def add_balance(Offer offer not None, list resources not None, double weight, *, bint by_change=False):
    """NodeResourcesBalancedAllocation. `by_change` scores how much the pod improves a node's balance."""
    cdef Py_ssize_t at, count = len(resources)
    cdef Scratch usage = read_usage(offer, resources), scratch = zeros(3 * count)
    cdef double* asked = scratch.cells
    cdef double* nothing = asked + count
    cdef double* shares = nothing + count
    cdef const double* has
    cdef double score
    for at in range(count):
        asked[at] = resources[at][2]
    for at in range(offer.size):
        has = usage.cells + at if count else NULL
        score = balance(has, offer.size, asked, shares, count)
        if by_change:
            score -= balance(has, offer.size, nothing, shares, count)
            score = 50 + whole((50 + score) / 2)
        offer.scores[at] += weight * score


@cython.cdivision(True)
def add_images(Offer offer not None, list images not None, double least, double most, double weight):
    """ImageLocality. An image is a set of rows, as bits from the lowest up, and the bytes that it saves."""
    cdef Scratch sums = zeros(offer.size)
    cdef bytes holders
    cdef const uint8_t* bits
    cdef double saved
    cdef Py_ssize_t at, row, rows
    for holders, saved in images:
        if holders is None:
            raise TypeError("a set of rows must be bytes")
        bits, rows = holders, 8 * len(holders)
        for at in range(offer.size):
            row = offer.rows[at]
            if row < rows and bits[row >> 3] >> (row & 7) & 1:
                sums.cells[at] += saved
    for at in range(offer.size if most > least else 0):
        if sums.cells[at] > least:
            offer.scores[at] += weight * whole(TOP * (min(sums.cells[at], most) - least) / (most - least))


@cython.cdivision(True)
def add_share_of_highest(Offer offer not None, Column column, double weight, *, bint reverse=False):
    """NodeAffinity, or in reverse, TaintToleration. Without a column every node has zero."""
    cdef const wide* values = NULL
    cdef double score = 0, highest = 0
    cdef Py_ssize_t at
    if column is not None:
        values = column.cells(offer.ledger.rows())
        for at in range(offer.size):
            if passes(offer.verdicts[at]):
                highest = max(highest, approximate(values[offer.rows[at]]))
    for at in range(offer.size):
        if highest > 0:
            score = whole(TOP * approximate(values[offer.rows[at]]) / highest)
        offer.scores[at] += weight * (TOP - score if reverse else score)


cdef inline Py_ssize_t domain_at(const wide* domains, Py_ssize_t row, Py_ssize_t limit) noexcept:
    cdef int64_t number = <int64_t>domains[row]
    return number if 0 <= number < limit else 0


cdef Scratch by_domain(Ledger ledger):
    """Domains are numbered from 1, and there is at most one more of them than there are rows."""
    return zeros(ledger.rows() + 2)


cdef Scratch unpack(tuple pods, Py_ssize_t height):
    """Counts by row, as each row and then its count."""
    cdef Py_ssize_t row, count, size = 0
    for counts in pods:
        size += 2 * len(<dict?>counts)
    cdef Scratch pairs = zeros(size)
    pairs.size = 0
    for counts in pods:
        for row, count in (<dict>counts).items():
            if 0 <= row < height and pairs.size < size:
                pairs.cells[pairs.size], pairs.cells[pairs.size + 1] = row, count
                pairs.size += 2
    return pairs


@cython.final
cdef class Topology:
    """One spread constraint, with the pods that it counts."""
    cdef Column domains
    cdef Column counted
    cdef tuple pods
    cdef double max_skew
    cdef bint per_node
    cdef Py_ssize_t blank

    def __cinit__(self, Column domains not None, tuple pods not None, double max_skew, *, bint per_node=False,
                  Column counted=None, Py_ssize_t blank=0):
        """`pods` has counts by row. They add to a domain only on nodes where `counted`, if given, is set.

        Nodes without the label join the domain numbered `blank`, which is that of an empty value.
        """
        self.domains, self.pods, self.max_skew, self.per_node = domains, pods, max_skew, per_node
        self.counted, self.blank = counted, blank

    cdef int add_to(self, Offer offer, Scratch pods, const double* scored, double* raw) except -1:
        cdef Py_ssize_t at, row, number, size = 0, height = offer.ledger.rows()
        cdef Scratch counts = by_domain(offer.ledger)
        cdef Scratch seen = None if self.per_node else by_domain(offer.ledger)
        cdef Py_ssize_t blank = self.blank if 0 <= self.blank < counts.size else 0
        cdef const wide* counted = NULL if self.counted is None else self.counted.cells(height)
        cdef const wide* domains = self.domains.cells(height)
        for at in range(0, pods.size, 2):
            row = <Py_ssize_t>pods.cells[at]
            if self.per_node:
                counts.cells[row] += pods.cells[at + 1]
            elif counted == NULL or counted[row]:
                counts.cells[domain_at(domains, row, counts.size) or blank] += pods.cells[at + 1]
        for at in range(offer.size):
            if scored[at] and self.per_node:
                size += 1
            elif scored[at]:
                number = domain_at(domains, offer.rows[at], counts.size) or blank
                size += not seen.cells[number]
                seen.cells[number] = 1
        cdef double factor = log(size + 2)
        for at in range(offer.size):
            row = offer.rows[at]
            number = domain_at(domains, row, counts.size)
            if number:
                raw[at] += counts.cells[row if self.per_node else number] * factor + (self.max_skew - 1)
        return 0


@cython.cdivision(True)
def add_spread(Offer offer not None, list topologies not None, double weight, *, bint every_label):
    """PodTopologySpread. With `every_label`, a node that lacks any topology's label takes no part."""
    cdef Scratch scratch = zeros(2 * offer.size), pods = None
    cdef tuple unpacked = None
    cdef double* scored = scratch.cells
    cdef double* raw = scored + offer.size
    cdef const wide* domains
    cdef double least = INFINITY, most = 0
    cdef Py_ssize_t at
    for at in range(offer.size):
        scored[at] = passes(offer.verdicts[at])
    for topology in topologies if every_label else ():
        domains = (<Topology?>topology).domains.cells(offer.ledger.rows())
        for at in range(offer.size):
            if not domains[offer.rows[at]]:
                scored[at] = 0
    for topology in topologies:
        # The default constraints all count the same pods.
        if (<Topology?>topology).pods is not unpacked:
            unpacked = (<Topology>topology).pods
            pods = unpack(unpacked, offer.ledger.rows())
        (<Topology>topology).add_to(offer, pods, scored, raw)
    for at in range(offer.size):
        if scored[at]:
            raw[at] = whole(raw[at] + 0.5)
            least, most = min(least, raw[at]), max(most, raw[at])
    for at in range(offer.size):
        if scored[at]:
            offer.scores[at] += weight * (whole(TOP * (most + least - raw[at]) / most) if most else TOP)


@cython.cdivision(True)
def add_affinity(Offer offer not None, list topologies not None, double weight):
    """InterPodAffinity. A topology is a column of domains, and a list of (counts by row, weight of each)."""
    cdef Scratch raw = zeros(offer.size), sums
    cdef Py_ssize_t at, row, count, height = offer.ledger.rows()
    cdef const wide* domains
    cdef double pull, least = INFINITY, most = -INFINITY
    for column, terms in topologies:
        sums = by_domain(offer.ledger)
        domains = (<Column?>column).cells(height)
        for pods, pull in <list?>terms:
            for row, count in (<dict?>pods).items():
                if 0 <= row < height:
                    sums.cells[domain_at(domains, row, sums.size)] += pull * count
        sums.cells[0] = 0  # Nodes without the label don't share a domain.
        for at in range(offer.size):
            raw.cells[at] += sums.cells[domain_at(domains, offer.rows[at], sums.size)]
    for at in range(offer.size):
        if passes(offer.verdicts[at]):
            least, most = min(least, raw.cells[at]), max(most, raw.cells[at])
    for at in range(offer.size if most > least else 0):
        offer.scores[at] += weight * whole(TOP * ((raw.cells[at] - least) / (most - least)))

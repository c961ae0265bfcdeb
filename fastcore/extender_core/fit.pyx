"""Checks, and the one pass that puts them to every offered node."""

cimport cython
from cpython.mem cimport PyMem_Free
from cpython.object cimport PyObject
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t

from extender_core.column cimport Column, approximate, clamped, grown, wide
from extender_core.ledger cimport Ledger
from extender_core.offer cimport CONTESTED, CROWDED, REFUSED, UNSEEN, Offer, Reason, passes
from extender_core.ports cimport HostPorts

cdef Column ZEROS = Column()

cdef enum:
    MAX_RATIO_TERM = 1 << 30  # with sums below 2^96, keeps every product inside 128 bits
    MAX_DOMAINS = 1 << 24

cdef enum:
    UNTESTED, ALLOWED, FORBIDDEN


cdef inline void judge(Offer offer, Py_ssize_t at, uint8_t verdict, Reason reason) noexcept:
    if verdict > offer.verdicts[at]:
        offer.verdicts[at] = verdict
        offer.reasons[at] = <PyObject*>reason


cdef inline const wide* cells_of(Column column, Py_ssize_t rows) except NULL:
    return (ZEROS if column is None else column).cells(rows)


@cython.final
@cython.internal
cdef class Shortlist:
    """The positions in an offer that no check has refused yet, so that later checks visit fewer."""

    cdef int32_t* positions
    cdef Py_ssize_t size

    def __cinit__(self, Offer offer not None):
        cdef int32_t at
        self.positions = <int32_t*>grown(NULL, 0, offer.size, sizeof(int32_t))
        self.size = offer.size
        for at in range(offer.size):
            self.positions[at] = at

    def __dealloc__(self):
        PyMem_Free(self.positions)

    cdef void prune(self, const uint8_t* verdicts) noexcept:
        cdef Py_ssize_t place, kept = 0
        cdef int32_t* positions = self.positions
        cdef int32_t at
        # Most checks refuse few nodes or none, and nothing before the first of them has to move.
        while kept < self.size and verdicts[positions[kept]] < UNSEEN:
            kept += 1
        for place in range(kept, self.size):
            at = positions[kept] = positions[place]
            kept += verdicts[at] < UNSEEN
        self.size = kept


cdef class Check:
    cdef readonly Reason reason

    cdef int apply(self, Offer offer, Shortlist shortlist) except -1:
        raise NotImplementedError()

    cdef tuple measure(self, Ledger ledger, int32_t row):
        """(reason, amount needed, room), or None where the check has nothing to say."""
        raise NotImplementedError()

    cdef double shortfall(self, int32_t row) except -1:
        """The share of what is needed that a node lacks, given that it fails."""
        return 1


@cython.final
cdef class NodeLimit(Check):
    """`amount` must fit under `ceiling` x `ratio`, after `used` and `reserved`.

    where:      the check applies only where this is not zero
    blame:      reasons by the value of `where`, in place of `reason`
    too_small:  the reason where the amount is over the ceiling itself
    assumed:    what assumed pods may take; if that is in the way, the node is `contested`
    """

    cdef readonly str resource
    cdef int64_t amount, numerator, denominator
    cdef Column ceiling, used, reserved, where, assumed
    cdef Reason too_small, contested
    cdef dict blame

    def __cinit__(self, Reason reason not None, str resource not None, amount, Column ceiling not None,
                  Column used=None, Column reserved=None, *, tuple ratio not None=(1, 1), Column where=None,
                  dict blame=None, Reason too_small=None,
                  Reason contested=None, Column assumed=None):
        self.reason, self.resource, self.amount = reason, resource, clamped(amount)
        self.ceiling, self.used, self.reserved, self.where = ceiling, used, reserved, where
        self.numerator, self.denominator = ratio
        if not (0 < self.numerator <= MAX_RATIO_TERM and 0 < self.denominator <= MAX_RATIO_TERM):
            raise ValueError(f"ratio {ratio} is out of range")
        self.blame = blame
        self.too_small = too_small or reason
        self.contested, self.assumed = contested, assumed

    cdef int apply(self, Offer offer, Shortlist shortlist) except -1:
        cdef Py_ssize_t height = offer.ledger.rows()
        cdef const int32_t* rows = offer.rows
        cdef const wide* ceiling = self.ceiling.cells(height)
        cdef const wide* used = cells_of(self.used, height)
        cdef const wide* reserved = cells_of(self.reserved, height)
        cdef const wide* where = NULL if self.where is None else self.where.cells(height)
        cdef const wide* assumed = cells_of(self.assumed, height)
        # Both sides are multiplied by the denominator, which spares a division for each node.
        cdef int64_t numerator = self.numerator, scale = self.denominator
        cdef wide amount = <wide>self.amount * scale, room, in_flight
        cdef bint assumed_pods_count = self.contested is not None
        cdef bint is_scaled = numerator != 1 or scale != 1
        cdef int32_t at, row
        for at in shortlist.positions[:shortlist.size]:
            row = rows[at]
            if where != NULL and where[row] == 0:
                continue
            if is_scaled:
                room = ceiling[row] * numerator - (used[row] + reserved[row]) * scale
            else:
                room = ceiling[row] - used[row] - reserved[row]
            if amount > room:
                judge(offer, at, REFUSED, self.reason_on(row, amount > ceiling[row] * numerator, offer))
            elif assumed_pods_count:
                in_flight = assumed[row] * scale
                if in_flight + amount > room:
                    judge(offer, at, CONTESTED, self.contested)
                elif in_flight > 0 and 2 * (in_flight + amount) > room:
                    judge(offer, at, CROWDED, self.contested)
        return 0

    cdef bint binds(self, int32_t row) except -1:
        return self.amount != 0 and (self.where is None or self.where.cells(row + 1)[row] != 0)

    cdef wide room_on(self, int32_t row) except? -1:
        cdef wide taken = cells_of(self.used, row + 1)[row] + cells_of(self.reserved, row + 1)[row]
        return self.ceiling.cells(row + 1)[row] * self.numerator // self.denominator - taken

    cdef double shortfall(self, int32_t row) except -1:
        return approximate(max(self.amount - self.room_on(row), 0)) / max(self.amount, 1)

    cdef Reason reason_on(self, int32_t row, bint too_small, Offer offer):
        if self.blame is None or self.where is None:
            return self.too_small if too_small else self.reason
        reason = <Reason?>self.blame.get(self.where[row], self.reason)
        if offer is not None:
            offer.kept_alive.append(reason)
        return reason

    cdef tuple measure(self, Ledger ledger, int32_t row):
        if self.where is not None and not self.where[row]:
            return None
        ceiling = self.ceiling[row] * self.numerator // self.denominator
        room = ceiling - sum([column[row] for column in (self.used, self.reserved) if column is not None])
        return self.reason_on(row, self.amount > ceiling, None), self.amount, room


@cython.final
cdef class FreePorts(Check):
    """None of `wanted` may clash with what is in `taken`. `blame` has reasons by holder."""

    cdef tuple wanted
    cdef HostPorts taken
    cdef dict blame

    def __cinit__(self, Reason reason not None, tuple wanted not None, HostPorts taken not None,
                  dict blame=None):
        self.reason, self.wanted, self.taken = reason, wanted, taken
        self.blame = {} if blame is None else blame

    cdef int apply(self, Offer offer, Shortlist shortlist) except -1:
        cdef int32_t at
        cdef Reason reason
        cdef bytearray suspects = self.taken.rows_holding(self.wanted, offer.ledger.rows())
        cdef const char* is_suspect = suspects
        for at in shortlist.positions[:shortlist.size]:
            if is_suspect[offer.rows[at]]:
                clash = self.taken.clash(offer.rows[at], self.wanted)
                if clash is not None:
                    reason = <Reason?>self.blame.get(clash[0], self.reason)
                    offer.kept_alive.append(reason)
                    judge(offer, at, REFUSED, reason)
        return 0

    cdef tuple measure(self, Ledger ledger, int32_t row):
        # Room for one: a second copy of the pod would clash with the first.
        clash = self.taken.clash(row, self.wanted)
        return (self.reason, 1, 1) if clash is None else (self.blame.get(clash[0], self.reason), 1, 0)


@cython.final
cdef class OneOf(Check):
    """The node's cell in `column` must be among `values`, or with `inside` false, must not be."""

    cdef Column column
    cdef bytearray listed  # by value, which is a small number
    cdef bint inside

    def __cinit__(self, Reason reason not None, Column column not None, list values not None,
                  bint inside=True):
        self.reason, self.column, self.inside = reason, column, inside
        self.listed = bytearray(max(values) + 1 if values else 0)
        for value in values:
            self.listed[clamped(value)] = 1

    @staticmethod
    def apart_from(Reason reason not None, Column column not None, dict rows not None):
        """The node's cell must be zero, or differ from the cell of each of these rows."""
        cdef OneOf check = OneOf(reason, column, [], False)
        cdef Py_ssize_t row
        cdef wide value
        for row in rows:
            value = column._cells[row] if 0 <= row < column._size else 0
            if not 0 <= value < MAX_DOMAINS:
                raise ValueError("a domain's number is out of range")
            if value >= len(check.listed):
                check.listed.extend(bytes(2 * <Py_ssize_t>value + 1 - len(check.listed)))
            if value:
                check.listed[<Py_ssize_t>value] = 1
        return check

    cdef inline bint allows(self, wide value) noexcept:
        return (0 <= value < len(self.listed) and self.listed[<Py_ssize_t>value] != 0) == self.inside

    cdef int apply(self, Offer offer, Shortlist shortlist) except -1:
        cdef const wide* cells = self.column.cells(offer.ledger.rows())
        cdef int32_t at
        for at in shortlist.positions[:shortlist.size]:
            if not self.allows(cells[offer.rows[at]]):
                judge(offer, at, REFUSED, self.reason)
        return 0

    cdef tuple measure(self, Ledger ledger, int32_t row):
        return None if self.allows(self.column.cells(ledger.rows())[row]) else (self.reason, 1, 0)


@cython.final
cdef class Predicate(Check):
    """`test` must be true of the node's name. It runs only where `answers` doesn't hold its result yet."""

    cdef object test
    cdef Column answers

    def __cinit__(self, Reason reason not None, test, Column answers=None):
        self.reason, self.test, self.answers = reason, test, Column() if answers is None else answers

    cdef bint allows(self, Ledger ledger, int32_t row) except -1:
        cdef wide answer = self.answers.cells(row + 1)[row]
        if answer == UNTESTED:
            answer = ALLOWED if self.test(ledger.table.names[row]) else FORBIDDEN
            self.answers.cells(row + 1)[row] = answer
        return answer == ALLOWED

    cdef int apply(self, Offer offer, Shortlist shortlist) except -1:
        cdef Py_ssize_t height = offer.ledger.rows()
        cdef const wide* answers = self.answers.cells(height)
        cdef int32_t at
        for at in shortlist.positions[:shortlist.size]:
            if answers[offer.rows[at]] == ALLOWED:
                continue
            if not self.allows(offer.ledger, offer.rows[at]):
                judge(offer, at, REFUSED, self.reason)
            # The test is free to make the column grow, which moves it.
            answers = self.answers.cells(height)
        return 0

    cdef tuple measure(self, Ledger ledger, int32_t row):
        return None if not ledger.present[row] or self.allows(ledger, row) else (self.reason, 1, 0)


@cython.final
cdef class SharedLimit(Check):
    """`amount` must fit in `room`, which all nodes share. If it doesn't, even unseen nodes are refused."""

    cdef readonly str resource
    cdef readonly object amount, room

    def __cinit__(self, Reason reason not None, str resource not None="", amount=1, room=0):
        self.reason, self.resource, self.amount, self.room = reason, resource, amount, room

    cdef int apply(self, Offer offer, Shortlist shortlist) except -1:
        cdef Py_ssize_t at
        if self.amount > self.room:
            for at in range(offer.size):
                judge(offer, at, REFUSED, self.reason)
        return 0

    cdef tuple measure(self, Ledger ledger, int32_t row):
        return self.reason, self.amount, self.room


cdef list checked(checks):
    cdef list listed = list(checks)
    for check in listed:
        if not isinstance(check, Check):
            raise TypeError("checks must be Checks")
    return listed


def fit(Offer offer not None, checks, int32_t priority=0, str uid not None=""):
    """Worsen the offer's verdicts by each check. A refused node keeps the first reason that it got.

    Pods nominated at `priority` or above count as bound meanwhile, but for `uid` itself.
    """
    cdef Check check
    cdef list listed = checked(checks)
    cdef Shortlist shortlist = Shortlist(offer)
    offer.kept_alive.append(listed)
    offer.ledger.post_nominated(priority, uid, 1)
    try:
        for check in listed:
            shortlist.prune(offer.verdicts)
            check.apply(offer, shortlist)
    finally:
        offer.ledger.post_nominated(priority, uid, -1)


def measure(Offer offer not None, checks, int32_t priority=0, str uid not None=""):
    """For each node, (check, reason, amount needed, room) of each check. Assumed pods don't count."""
    cdef Check check
    cdef list listed = checked(checks), nodes = [], found
    offer.ledger.post_nominated(priority, uid, 1)
    try:
        for at in range(offer.size):
            found = []
            for check in listed:
                measured = check.measure(offer.ledger, offer.rows[at])
                if measured is not None:
                    found.append((check, *measured))
            nodes.append((offer.name(at), found))
    finally:
        offer.ledger.post_nominated(priority, uid, -1)
    return nodes


def count_copies(Offer offer not None, list limits not None, int32_t most):
    """How many times, up to `most`, the amounts of all the limits fit on the nodes that passed."""
    cdef NodeLimit limit
    cdef Py_ssize_t at
    cdef wide total = 0, copies
    for at in range(offer.size):
        if total < most and passes(offer.verdicts[at]):
            copies = most - total
            for each in limits:
                limit = <NodeLimit?>each
                if limit.binds(offer.rows[at]):
                    copies = min(copies, max(limit.room_on(offer.rows[at]), 0) // limit.amount)
            total += copies
    return <int32_t>total


def count_copies_by_domain(Offer offer not None, list limits not None, Column domains not None, int32_t most):
    """Like `count_copies`, for each number in `domains` that has any. `most` is for each node."""
    cdef NodeLimit limit
    cdef Py_ssize_t at
    cdef wide copies
    cdef dict by_row = {}
    for at in range(offer.size):
        if passes(offer.verdicts[at]):
            copies = most
            for each in limits:
                limit = <NodeLimit?>each
                if limit.amount:
                    copies = min(copies, max(limit.room_on(offer.rows[at]), 0) // limit.amount)
            if copies:
                by_row[offer.rows[at]] = <int32_t>copies
    return domains.group(by_row)


def score_nearness(Offer offer not None, list limits not None):
    """Score each node that passed by what it lacks, as a share of each limit's amount. The best is 0."""
    cdef NodeLimit limit
    cdef Py_ssize_t at
    for at in range(offer.size):
        offer.scores[at] = 0
        if passes(offer.verdicts[at]):
            for each in limits:
                limit = <NodeLimit?>each
                if limit.binds(offer.rows[at]):
                    offer.scores[at] += min(<double>limit.room_on(offer.rows[at]) / limit.amount - 1, 0)


cdef struct Failure:
    uint64_t checks
    double shortfall


def group_failures(Offer offer not None, checks, Column apart not None, int32_t priority=0,
                   str uid not None=""):
    """Groups the nodes that fail the same checks and have the same value in `apart`.

    Returns (the positions of those checks, the number of nodes, the node that lacks least) for each group.
    Checks from the 64th on count as one. The offer's verdicts are lost.
    """
    cdef Check check
    cdef list listed = checked(checks), group
    cdef dict groups = {}
    cdef Py_ssize_t at, position
    cdef Shortlist everyone = Shortlist(offer)
    cdef Failure* failures = <Failure*>grown(NULL, 0, offer.size, sizeof(Failure))
    offer.ledger.post_nominated(priority, uid, 1)
    try:
        for position, check in enumerate(listed):
            offer.reset()
            everyone.prune(offer.verdicts)
            check.apply(offer, everyone)
            for at in range(offer.size):
                if offer.verdicts[at] == REFUSED or offer.verdicts[at] == CONTESTED:
                    failures[at].checks |= <uint64_t>1 << min(position, 63)
                    failures[at].shortfall += check.shortfall(offer.rows[at])
        for at in range(offer.size):
            if not failures[at].checks:
                continue
            key = failures[at].checks, <int64_t>apart.cells(offer.rows[at] + 1)[offer.rows[at]]
            group = groups.get(key)
            if group is None:
                groups[key] = [1, at]
                continue
            group[0] += 1
            position = group[1]
            # Names break ties, so that the order in which nodes arrived makes no difference.
            if failures[at].shortfall < failures[position].shortfall or (
                failures[at].shortfall == failures[position].shortfall
                and offer.name(at) < offer.name(position)
            ):
                group[1] = at
    finally:
        PyMem_Free(failures)
        offer.ledger.post_nominated(priority, uid, -1)
        offer.reset()
    return [
        ([bit for bit in range(min(len(listed), 64)) if key[0] >> bit & 1], group[0], offer.name(group[1]))
        for key, group in groups.items()
    ]

"""How many idle units of a scarce resource, such as GPUs, the pods to come could not use."""

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int32_t

from extender_core.column cimport Column, approximate, wide
from extender_core.footprint cimport Footprint
from extender_core.ledger cimport ALLOCATABLE, EXPECTED, REQUESTED, RESERVED
from extender_core.offer cimport Offer, passes


cdef enum:
    CAPACITY = 64


MAX_SIZES = CAPACITY
# A size is an average, so rounding must not turn a pod that fits exactly into one that does not.
cdef double ALMOST = 1 - 1e-9


cdef struct Amounts:
    double units, cpu, memory


cdef struct Forecast:
    Py_ssize_t count
    double shares[CAPACITY]
    Amounts sizes[CAPACITY]


cdef struct Planes:
    const wide* allocatable
    const wide* requested
    const wide* reserved
    const wide* expected


cdef const wide* cells(Offer offer, int plane, str resource) except NULL:
    return offer.ledger.column(plane, resource).cells(offer.ledger.rows())


cdef Planes planes_of(Offer offer, str resource) except *:
    return Planes(
        cells(offer, ALLOCATABLE, resource),
        cells(offer, REQUESTED, resource),
        cells(offer, RESERVED, resource),
        cells(offer, EXPECTED, resource),
    )


cdef inline double free(const Planes* of, int32_t row) noexcept:
    cdef wide left = of.allocatable[row] - of.requested[row] - of.reserved[row] - of.expected[row]
    return approximate(left) if left > 0 else 0


cdef inline double fragmentation(const Forecast* forecast, Amounts room) noexcept:
    cdef double misfits = 0
    cdef const Amounts* size
    cdef Py_ssize_t at
    for at in range(forecast.count):
        size = &forecast.sizes[at]
        misfits += forecast.shares[at] * (
            (size.units > room.units) | (size.cpu > room.cpu) | (size.memory > room.memory)
        )
    # This averages the chances that the next pod, and that both of the next two, will not fit.
    # Units that few pods can use are lost for good, so they must cost more than a node that is merely begun.
    return room.units * misfits * (1 + misfits) / 2


def subtract_fragmentation(Offer offer not None, Footprint footprint not None, str scarce not None,
                           list sizes not None, double weight, tuple supply=None):
    """Take `weight` from each node's score for every unit of fragmentation that the pod would add.

    `sizes` holds (share, units, cpu, memory) for the pods to come. A node's fragmentation is its idle
    units, times the chance that it has no room for the next of those pods.
    `supply` is as in `subtract_stranding`.
    """
    cdef Forecast forecast
    cdef Amounts size, before, after, asked
    cdef Py_ssize_t at
    cdef int32_t row
    if len(sizes) > CAPACITY:
        raise ValueError(f"more than {CAPACITY} sizes")
    forecast.count = len(sizes)
    for at in range(forecast.count):
        forecast.shares[at], size.units, size.cpu, size.memory = sizes[at]
        forecast.sizes[at] = Amounts(size.units, size.cpu * ALMOST, size.memory * ALMOST)
    asked.units, asked.cpu, asked.memory = [
        footprint.requests.get(name, 0) for name in (scarce, "cpu", "memory")
    ]
    cdef Planes units = planes_of(offer, scarce), cpu = planes_of(offer, "cpu")
    cdef Planes memory = planes_of(offer, "memory")
    cdef Column present, used
    if supply is not None:
        present, used, asked.units = <Column?>supply[0], <Column?>supply[1], supply[2]
        units.allocatable = present.cells(offer.ledger.rows())
        units.requested = used.cells(offer.ledger.rows())
    for at in range(offer.size):
        row = offer.rows[at]
        if units.allocatable[row] == 0:
            continue
        before = Amounts(free(&units, row), free(&cpu, row), free(&memory, row))
        after = Amounts(
            max(0.0, before.units - asked.units),
            max(0.0, before.cpu - asked.cpu),
            max(0.0, before.memory - asked.memory),
        )
        offer.scores[at] -= weight * (fragmentation(&forecast, after) - fragmentation(&forecast, before))


@cython.cdivision(True)
def reward_best(Offer offer not None, double points, double tolerance):
    """Replace each score by up to `points`. The best passing nodes get them all.

    So does a node that is within `tolerance` of those. One that is n times as far behind gets 1/n² of them.
    """
    cdef double most = -INFINITY, behind
    cdef Py_ssize_t at
    for at in range(offer.size):
        if passes(offer.verdicts[at]):
            most = max(most, offer.scores[at])
    for at in range(offer.size):
        behind = max(1.0, (most - offer.scores[at]) / tolerance)
        offer.scores[at] = points / (behind * behind)

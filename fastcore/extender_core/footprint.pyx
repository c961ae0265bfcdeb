"""What a pod takes from its node."""

from functools import lru_cache

cimport cython
from cpython.mem cimport PyMem_Free

from extender_core.column cimport clamped, grown
from extender_core.ports cimport HostPort

# Footprints share one object for each name, which the ledger then finds without reading its text.
cdef object shared_name = lru_cache(maxsize=256)(str)


def limit_column(str resource not None):
    """The name under which the ledger sums limits. No resource has it, because of the space."""
    return "limit " + resource


@cython.final
@cython.no_gc
cdef class Footprint:
    """Zeros are left out, and an amount beyond int64 becomes its largest value, which fits nowhere.

    Corrections take no room, so they play no part in equality.
    """

    def __cinit__(self, requests, limits, tuple ports not None = (), corrections=None):
        if not all([isinstance(port, HostPort) for port in ports]):
            raise TypeError("ports must be HostPorts")
        self.requests = {<str?>name: clamped(amount) for name, amount in requests.items() if amount}
        self.limits = {<str?>name: clamped(amount) for name, amount in limits.items() if amount}
        self.ports = ports
        self.corrections = {
            <str?>name: clamped(abs(amount)) * (1 if amount > 0 else -1)
            for name, amount in (corrections or {}).items()
        }
        self._hash = hash((sum(self.requests.values()), sum(self.limits.values()), ports[:1]))
        names = [*self.requests, *[limit_column(name) for name in self.limits], *self.corrections]
        self.columns = tuple([shared_name(name) for name in names])
        self.amounts = <int64_t*>grown(NULL, 0, len(self.columns), sizeof(int64_t))
        amounts = [*self.requests.values(), *self.limits.values(), *self.corrections.values()]
        for index, amount in enumerate(amounts):
            self.amounts[index] = amount

    def __dealloc__(self):
        PyMem_Free(self.amounts)

    def by_column(self):
        """The room that it takes."""
        count = len(self.requests) + len(self.limits)
        return {name: self.amounts[index] for index, name in enumerate(self.columns[:count])}

    def __eq__(self, other):
        return self is other or (
            isinstance(other, Footprint)
            and (self.requests, self.limits, self.ports) == (other.requests, other.limits, other.ports)
        )

    def __hash__(self):
        return self._hash

    def __repr__(self):
        return f"Footprint({self.requests}, {self.limits}, {self.ports})"

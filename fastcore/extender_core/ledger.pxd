from libc.stdint cimport int32_t

from extender_core.column cimport Column
from extender_core.footprint cimport Footprint
from extender_core.names cimport NameTable
from extender_core.ports cimport HostPorts


# A plane has one column for each resource.
cpdef enum Plane:
    CAPACITY
    ALLOCATABLE
    REQUESTED   # by bound pods
    DAEMON      # the part of REQUESTED that DaemonSets' pods hold
    RESERVED    # for DaemonSets' pods that are still to come
    GUARDED     # where not zero, the number of a DaemonSet whose room is at stake
    REPORTED    # the room that an outside agent reports, less the pods placed since
    REPORTING   # 1 where there is such a report
    ASSUMED     # by assumed pods, on every node that each was given
    EXPECTED    # by assumed pods, on the best-scored node of each


cdef class Nomination:
    cdef int32_t row
    cdef int32_t priority
    cdef Footprint footprint


cdef class Ledger:
    cdef NameTable table
    cdef Column present         # 1 where the node exists; a row may also be there for its pods alone
    cdef readonly HostPorts ports
    cdef readonly HostPorts reserved_ports
    cdef readonly Py_ssize_t layout  # changes whenever a column is made or dropped
    cdef readonly dict reserved_for  # UID of a nominated pod -> the part of RESERVED that stands for it
    cdef Column _anchors        # how many things keep each row from being reused
    cdef list _planes           # by Plane: resource -> Column
    cdef Column _bound          # how many pods are charged to each row; the cluster has their records
    cdef dict _nominated        # UID -> Nomination
    cdef Column _zeros

    cdef Py_ssize_t rows(self) noexcept
    cdef int post(self, Plane plane, Footprint footprint, const int32_t* rows, Py_ssize_t count,
                  int sign) except -1
    cdef int post_nominated(self, int32_t priority, str asker, int sign) except -1
    cdef int anchor(self, int32_t row, int sign) except -1
    cdef int _post_pod(self, str uid, int32_t row, Footprint footprint, int sign) except -1
    cdef int _post_bound(self, str uid, int32_t row, Footprint footprint, bint daemon, int sign) except -1
    cdef dict _plane(self, int plane)
    cpdef Column column(self, int plane, str resource)
    cpdef drop_nomination(self, str uid)

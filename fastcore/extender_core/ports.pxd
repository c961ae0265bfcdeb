cdef class HostPort:
    cdef readonly str address   # one spelling for each address; both wildcards are 0.0.0.0
    cdef readonly int port
    cdef readonly str protocol
    cdef str socket             # "80/TCP": what two entries must share before addresses matter

    cpdef bint clashes(self, HostPort other) except -1


cdef class HostPorts:
    cdef dict _by_socket  # socket -> row -> one flat tuple, in which a HostPort follows each holder
    cdef dict _by_holder  # holder -> (row, tuple of HostPort)

    cpdef add(self, object holder, int row, tuple ports)
    cpdef delete(self, object holder)
    cdef bytearray rows_holding(self, tuple ports, Py_ssize_t height)
    cpdef tuple clash(self, int row, tuple ports)

"""Host ports by address, port and protocol. Recording never fails; checking is a separate question."""

cimport cython
from libc.string cimport memcmp

cdef extern from "<arpa/inet.h>":
    enum: AF_INET, AF_INET6, INET6_ADDRSTRLEN
    int inet_pton(int family, const char* text, void* address)
    const char* inet_ntop(int family, const void* address, char* text, unsigned size)

cdef str WILDCARD = "0.0.0.0"
cdef const char* IPV4_MAPPED = b"\0\0\0\0\0\0\0\0\0\0\xff\xff"


def parse_address(str text not None):
    """The one spelling of an address. What is no address stays as it is, and equals only itself."""
    cdef unsigned char address[16]
    cdef char spelled[INET6_ADDRSTRLEN]
    if not text.isascii() or "\0" in text or inet_pton(AF_INET6, text.encode(), address) != 1:
        return text or WILDCARD
    if memcmp(address, IPV4_MAPPED, 12) == 0:
        inet_ntop(AF_INET, address + 12, spelled, INET6_ADDRSTRLEN)
    else:
        inet_ntop(AF_INET6, address, spelled, INET6_ADDRSTRLEN)
    text = spelled.decode()
    return WILDCARD if text == "::" else text


@cython.final
cdef class HostPort:
    def __cinit__(self, str address not None, port, str protocol not None):
        if not 0 < port < 65536:
            raise ValueError(f"host port {port} is not between 1 and 65535")
        self.address = parse_address(address)
        self.port = port
        self.protocol = protocol or "TCP"
        self.socket = f"{self.port}/{self.protocol}"

    cpdef bint clashes(self, HostPort other) except -1:
        return other is not None and self.socket == other.socket and (
            self.address == other.address or self.address == WILDCARD or other.address == WILDCARD
        )

    def __eq__(self, other):
        return isinstance(other, HostPort) and str(self) == str(other)

    def __hash__(self):
        return hash((self.address, self.socket))

    def __repr__(self):
        if self.address == WILDCARD:
            return self.socket
        return f"[{self.address}]:{self.socket}" if ":" in self.address else f"{self.address}:{self.socket}"


cdef list pairs(tuple flat):
    return [flat[at:at + 2] for at in range(0, len(flat), 2)]


@cython.final
cdef class HostPorts:
    """Who holds which ports on which row. A port with several holders is held until the last goes."""

    def __cinit__(self):
        self._by_socket = {}
        self._by_holder = {}

    cpdef add(self, object holder, int row, tuple ports):
        """Record `holder`'s ports, in place of any that it had."""
        cdef HostPort port
        cdef dict rows
        if not all([isinstance(each, HostPort) for each in ports]):
            raise TypeError("ports must be HostPorts")
        self.delete(holder)
        cdef object boxed = row  # Both tables share this one number.
        if ports:
            self._by_holder[holder] = (boxed, ports)
        added = {}
        for port in ports:
            added.setdefault(port.socket, []).extend((holder, port))
        for socket, entries in added.items():
            rows = self._by_socket.setdefault(socket, {})
            rows[boxed] = (*rows.get(boxed, ()), *entries)

    cpdef delete(self, object holder):
        cdef HostPort port
        cdef dict rows
        row, ports = self._by_holder.pop(holder, (0, ()))
        for socket in {port.socket for port in ports}:
            rows = self._by_socket[socket]
            rows[row] = tuple([each for entry in pairs(rows[row]) if entry[0] != holder for each in entry])
            if not rows[row]:
                del rows[row]
            if not rows:
                del self._by_socket[socket]

    cpdef tuple clash(self, int row, tuple ports):
        """The first (holder, port) on `row` that is in the way of `ports`, or None."""
        cdef HostPort wanted
        cdef tuple held
        cdef Py_ssize_t at
        for wanted in ports:
            if wanted is None:
                raise TypeError("ports must be HostPorts")
            rows = self._by_socket.get(wanted.socket)
            if rows is not None:
                held = (<dict>rows).get(row, ())
                for at in range(0, len(held), 2):
                    if wanted.clashes(held[at + 1]):
                        return held[at:at + 2]
        return None

    cdef bytearray rows_holding(self, tuple ports, Py_ssize_t height):
        """By row, 1 where the number and protocol of any of `ports` is in use, on whatever address."""
        cdef bytearray found = bytearray(height)
        cdef Py_ssize_t row
        for socket in {(<HostPort?>port).socket for port in ports}:
            for row in <dict>self._by_socket.get(socket, {}):
                if 0 <= row < height:
                    found[row] = 1
        return found

    def held(self, int row):
        """Every (holder, port) on `row`."""
        return [entry for rows in self._by_socket.values() for entry in pairs((<dict>rows).get(row, ()))]

"""One row for each node, and what has been charged to it."""

cimport cython
from libc.stdint cimport INT64_MAX, int64_t

from extender_core.column cimport clamped, wide
from extender_core.names cimport NOWHERE

cdef enum:
    # Pods and nodes may name any resource, so past this many columns in a plane the unused ones are dropped.
    SPARE_COLUMNS = 64


@cython.final
@cython.no_gc
cdef class Nomination:
    pass


@cython.final
cdef class Ledger:
    def __cinit__(self):
        self.table = NameTable()
        self.present = Column()
        self.ports = HostPorts()
        self.reserved_ports = HostPorts()
        self.reserved_for = {}
        self._anchors = Column()
        self._planes = [{} for _ in range(EXPECTED + 1)]
        self._bound = Column()
        self._nominated = {}
        self._zeros = Column()

    def set_node(self, str name not None, capacity, allocatable):
        """Add a node or change its size, keeping its pods. Returns its row."""
        # One below the largest amount, so that a request beyond int64 never fits.
        capacity = {<str?>each: clamped(amount) for each, amount in capacity.items()}
        allocatable = {<str?>each: min(clamped(size), INT64_MAX - 1) for each, size in allocatable.items()}
        cdef int32_t row = self.table.intern(name)
        if not self.present[row]:
            self.present[row] = 1
            self.anchor(row, 1)
        self.write(CAPACITY, name, capacity)
        self.write(ALLOCATABLE, name, allocatable)
        return row

    def delete_node(self, str name not None):
        """Its pods stay charged until each is refunded, in case the node comes back."""
        cdef int32_t row = self.row(name)
        if self.present[row]:
            for plane in (CAPACITY, ALLOCATABLE, RESERVED, GUARDED, REPORTED, REPORTING):
                self.write(plane, name, {})
            self.present[row] = 0
            self.anchor(row, -1)

    def charge(self, str uid not None, str node not None, Footprint footprint not None, bint daemon=False):
        """Count a bound pod until `refund` gets the same arguments. Returns the node's row."""
        self._post_bound(uid, self.table.intern(node), footprint, daemon, 1)
        # The indexes keep this number for each pod, so they all get the same object.
        return self.table.rows[node]

    def refund(self, str uid not None, str node not None, Footprint footprint not None, bint daemon=False):
        cdef int32_t row = self.row(node)
        if not self._bound.cells(self.rows())[row]:
            raise KeyError(node)
        self._post_bound(uid, row, footprint, daemon, -1)

    def nominate(self, str uid not None, str node not None, Footprint footprint not None, int32_t priority):
        """File a pod that counts on `node` only against pods of its priority or less."""
        cdef Nomination nomination = Nomination.__new__(Nomination)
        nomination.row = self.table.intern(node)
        nomination.footprint = footprint
        nomination.priority = priority
        self.anchor(nomination.row, 1)
        self.drop_nomination(uid)
        self._nominated[uid] = nomination
        # Charged to no row: the columns must exist before a check picks them up.
        self.post(REQUESTED, footprint, NULL, 0, 1)
        return nomination.row

    cpdef drop_nomination(self, str uid):
        cdef Nomination nomination = self._nominated.pop(uid, None)
        if nomination is not None:
            self.post(REQUESTED, nomination.footprint, NULL, 0, -1)
            self.anchor(nomination.row, -1)

    def row(self, str name not None):
        """Zero for a name that has no row."""
        return self.table.rows.get(name, NOWHERE)

    def name(self, Py_ssize_t row):
        return self.table.names[row] if 0 <= row < self.rows() else None

    def pin(self, str node not None, int sign):
        """Keep a node's row from being reused, until a call with a sign of -1."""
        self.anchor(self.table.intern(node), sign)

    cpdef Column column(self, int plane, str resource):
        """For reading only: a resource that nothing has used gets a shared column of zeros."""
        return self._plane(plane).get(resource, self._zeros)

    def has(self, int plane, str resource not None):
        """Whether any node has had a cell for `resource` in this plane."""
        return resource in self._plane(plane)

    def read(self, int plane, str node not None):
        """A node's cells in one plane, without the zeros."""
        row = self.row(node)
        return {name: amount for name, column in self._plane(plane).items() if (amount := column[row])}

    def write(self, int plane, str node not None, amounts):
        """Replace a node's cells in a plane that takes no charges."""
        cdef dict columns = self._plane(plane)
        cdef int32_t row = self.row(node)
        if not self.present[row]:
            raise KeyError(node)
        if plane in (REQUESTED, DAEMON, ASSUMED, EXPECTED):
            raise ValueError("this plane changes only by charges")
        cdef dict cells = {<str?>name: clamped(amount) for name, amount in amounts.items() if amount}
        for name in cells:
            if name not in columns:
                columns[name] = Column()
                self.layout += 1
        cdef Column column
        for name, column in list(columns.items()):
            column.charges += (name in cells) - (column[row] != 0)
            column[row] = cells.get(name, 0)
            if column.charges == 0 and len(columns) > SPARE_COLUMNS:
                del columns[name]
                self.layout += 1

    def available(self, str node not None):
        """Allocatable less requested, for each resource that the node has. It can be negative."""
        row = self.row(node)
        return {
            name: amount - self.column(REQUESTED, name)[row]
            for name, amount in self.read(ALLOCATABLE, node).items()
        }

    cdef Py_ssize_t rows(self) noexcept:
        return len(self.table.names)

    cdef int post(self, Plane plane, Footprint footprint, const int32_t* rows, Py_ssize_t count,
                  int sign) except -1:
        """Add a footprint to some rows, or with a sign of -1 take it off again."""
        cdef dict columns = self._planes[plane]
        cdef Column column
        cdef wide* cells
        cdef wide amount
        cdef Py_ssize_t index, at, height = self.rows()
        for index in range(len(footprint.columns)):
            name = footprint.columns[index]
            column = columns.get(name)
            if column is None:
                column = columns[name] = Column()
                self.layout += 1
            cells = column.cells(height)
            amount = sign * <wide>footprint.amounts[index]
            for at in range(count):
                cells[rows[at]] += amount
            column.charges += sign
            if column.charges == 0 and len(columns) > SPARE_COLUMNS:
                del columns[name]
                self.layout += 1
        return 0

    cdef int post_nominated(self, int32_t priority, str asker, int sign) except -1:
        cdef Nomination charge
        cdef Column column
        cdef int64_t amount
        for uid, charge in self._nominated.items():
            if charge.priority >= priority and uid != asker:
                self._post_pod(uid, charge.row, charge.footprint, sign)
                # The pod counts once, so its reservation is left out while its nomination counts.
                for name in self.reserved_for.get(uid, ()):
                    column = self._planes[RESERVED].get(name)
                    if column is not None:
                        amount = clamped(self.reserved_for[uid][name])
                        column.cells(self.rows())[charge.row] -= sign * <wide>amount
        return 0

    cdef int anchor(self, int32_t row, int sign) except -1:
        cdef wide* anchors = self._anchors.cells(self.rows())
        anchors[row] += sign
        if anchors[row] == 0:
            self.table.forget(row)
        return 0

    cdef int _post_pod(self, str uid, int32_t row, Footprint footprint, int sign) except -1:
        self.post(REQUESTED, footprint, &row, 1, sign)
        if footprint.ports:
            self.ports.add(uid, row, footprint.ports if sign > 0 else ())
        return 0

    cdef int _post_bound(self, str uid, int32_t row, Footprint footprint, bint daemon, int sign) except -1:
        self._post_pod(uid, row, footprint, sign)
        if daemon:
            self.post(DAEMON, footprint, &row, 1, sign)
        self._bound.cells(self.rows())[row] += sign
        return self.anchor(row, sign)

    cdef dict _plane(self, int plane):
        if not 0 <= plane <= EXPECTED:
            raise ValueError(f"no plane {plane}")
        return self._planes[plane]

"""The nodes of one call, with a verdict and a score for each."""

import orjson

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport int64_t
from libc.string cimport memchr, memset

from extender_core.column cimport Column, wide
from extender_core.names cimport NOWHERE, NameTable

MAX_NODES = 100_000  # in one call; Kubernetes supports 5,000
cdef tuple VERDICTS = tuple(Verdict)  # by value; to call the enum for each node would be slow

cdef enum:
    BYTES_FOR_EACH_NODE = 8 + 8 + 4 + 1  # a score, a reason, a row and a verdict
    BATCH = 32  # names whose rows are fetched from memory together


@cython.final
@cython.no_gc
cdef class Reason:
    """Why a node is refused. The text is fixed, so that kube-scheduler can count equal ones."""

    def __cinit__(self, str rule not None, str text not None, bint resolvable=False, str code not None="",
                  subject=None, tuple holders not None=()):
        self.rule = rule
        self.text = text
        self.resolvable = resolvable
        self.code, self.subject, self.holders = code, subject, holders
        self.quoted = orjson.dumps(text)

    def __repr__(self):
        return f"Reason({self.rule!r}, {self.text!r})"


cdef inline const char* skip_space(const char* at, const char* end) noexcept:
    while at < end and at[0] in b" \n\r\t":
        at += 1
    return at


cdef inline bint is_plain(const char* text, size_t length) noexcept:
    cdef size_t at
    for at in range(length):
        if not 0x20 <= <unsigned char>text[at] <= 0x7e or text[at] == c"\\":
            return False
    return True


@cython.final
cdef class Offer:
    def __cinit__(self, Ledger ledger not None):
        self.ledger = ledger
        self.kept_alive = []
        self.strangers = {}

    def __dealloc__(self):
        PyMem_Free(self.scores)

    @staticmethod
    def from_json(Ledger ledger not None, text not None):
        """Read a JSON array of names. None unless all are plain ASCII: use `of` for the rest."""
        cdef Offer offer = Offer(ledger)
        return offer if offer.scan(text) else None

    @staticmethod
    def of(Ledger ledger not None, list names not None):
        cdef Offer offer = Offer(ledger)
        if len(names) > MAX_NODES:
            raise ValueError(f"more than {MAX_NODES} nodes")
        offer.allocate(len(names))
        for name in names:
            offer.rows[offer.size] = ledger.row(name)
            if offer.rows[offer.size] == NOWHERE:
                offer.strangers[offer.size] = orjson.dumps(name)[1:-1]
            offer.size += 1
        offer.reset()
        return offer

    @staticmethod
    def of_all(Ledger ledger not None):
        cdef Offer offer = Offer(ledger)
        cdef const wide* present = ledger.present.cells(ledger.rows())
        cdef int32_t row
        offer.allocate(ledger.rows())
        for row in range(ledger.rows()):
            if present[row]:
                offer.rows[offer.size] = row
                offer.size += 1
        offer.reset()
        return offer

    def survivors(self):
        """The nodes that passed, as kube-scheduler will offer them to prioritize."""
        cdef Offer offer = Offer(self.ledger)
        cdef Py_ssize_t at
        offer.allocate(self.size)
        for at in range(self.size):
            offer.rows[offer.size] = self.rows[at]
            offer.size += passes(self.verdicts[at]) and self.rows[at] != NOWHERE
        offer.reset()
        return offer

    def __len__(self):
        return self.size

    def counts(self):
        """How many nodes have each verdict, as a list indexed by Verdict."""
        cdef Py_ssize_t[6] counts = [0, 0, 0, 0, 0, 0]
        cdef Py_ssize_t at
        for at in range(self.size):
            counts[self.verdicts[at]] += 1
        return counts

    def refusals(self):
        """The distinct reasons of the refused and the contested nodes."""
        cdef dict found = {}
        cdef PyObject* last = NULL
        cdef Py_ssize_t at
        for at in range(self.size):
            if self.verdicts[at] in (CONTESTED, REFUSED) and self.reasons[at] != last:
                last = self.reasons[at]
                found[<object>last] = None
        return list(found)

    def refusal_counts(self):
        """How many of the refused and the contested nodes have each reason."""
        cdef dict counts = {}
        cdef Py_ssize_t at
        for at in range(self.size):
            if self.verdicts[at] in (CONTESTED, REFUSED):
                reason = <object>self.reasons[at]
                counts[reason] = counts.get(reason, 0) + 1
        return counts

    def names(self, uint8_t best, uint8_t worst, Py_ssize_t most=MAX_NODES):
        """The first `most` nodes whose verdict is in a range."""
        cdef Py_ssize_t at
        cdef list found = []
        for at in range(self.size):
            if best <= self.verdicts[at] <= worst and len(found) < most:
                found.append(self.name(at))
        return found

    def outcomes(self):
        """(name, verdict, reason or None, score) for each node."""
        cdef Py_ssize_t at
        cdef list found = []
        for at in range(self.size):
            reason = <object>self.reasons[at] if self.verdicts[at] in (CONTESTED, REFUSED) else None
            found.append((self.name(at), VERDICTS[self.verdicts[at]], reason, self.scores[at]))
        return found

    def best_verdicts(self, Column column not None):
        """For each value that `column` has on the offered nodes, the best verdict among them."""
        cdef const wide* values = column.cells(self.ledger.rows())
        cdef dict best = {}
        cdef unsigned char[64] seen  # spares the dict for the small values that most columns have
        cdef int64_t value
        cdef Py_ssize_t at
        for at in range(64):
            seen[at] = REFUSED + 1
        for at in range(self.size):
            value = <int64_t>values[self.rows[at]]
            if 0 <= value < 64:
                if seen[value] <= self.verdicts[at]:
                    continue
                seen[value] = self.verdicts[at]
            best[value] = min(self.verdicts[at], best.get(value, REFUSED))
        return best

    def pass_all(self):
        """Pass every node, even one that the ledger lacks."""
        if self.size:
            memset(self.verdicts, PASSED, self.size)

    cpdef reset(self):
        """Pass every node that the ledger has now, and forget the scores."""
        cdef const wide* present = self.ledger.present.cells(self.ledger.rows())
        cdef Py_ssize_t at
        cdef bytes key
        for at, key in self.strangers.items():
            self.rows[at] = self.ledger.table.find(key, len(key))
        for at in range(self.size):
            self.verdicts[at] = PASSED if present[self.rows[at]] else UNSEEN
            self.scores[at] = 0
        self.kept_alive.clear()

    cdef int allocate(self, Py_ssize_t capacity) except -1:
        self.scores = <double*>PyMem_Malloc(max(1, capacity) * BYTES_FOR_EACH_NODE)
        if self.scores == NULL:
            raise MemoryError()
        self.reasons = <PyObject**>(self.scores + capacity)
        self.rows = <int32_t*>(self.reasons + capacity)
        self.verdicts = <uint8_t*>(self.rows + capacity)
        return 0

    cdef int scan(self, object text) except -1:
        """Returns 0 if `text` is no array of strings, or has escapes that may be spelled another way."""
        cdef const unsigned char[::1] view = text
        if view.shape[0] < 2:
            return 0
        cdef const char* end = <const char*>&view[0] + view.shape[0]
        cdef const char* at = skip_space(<const char*>&view[0], end)
        cdef const char* close
        cdef NameTable table = self.ledger.table
        cdef Py_ssize_t capacity = min(view.shape[0] // 3, MAX_NODES)
        cdef Key[BATCH] keys
        if at == end or at[0] != c"[":
            return 0
        self.allocate(capacity)
        at = skip_space(at + 1, end)
        while at < end and at[0] == c'"':
            at += 1
            close = <const char*>memchr(at, c'"', end - at)
            if close == NULL:
                return 0
            if self.size == capacity:
                raise ValueError(f"more than {capacity} nodes")
            keys[self.size % BATCH] = Key(at, close - at)
            self.rows[self.size] = table.bucket_of(at, close - at)
            self.size += 1
            if self.size % BATCH == 0 and not self.look_up(keys, BATCH):
                return 0
            at = skip_space(close + 1, end)
            if at == end or at[0] != c",":
                break
            at = skip_space(at + 1, end)
            if at == end or at[0] != c'"':
                return 0
        if at == end or at[0] != c"]" or skip_space(at + 1, end) != end:
            return 0
        if not self.look_up(keys, self.size % BATCH):
            return 0
        self.reset()
        return 1

    cdef int look_up(self, const Key* keys, Py_ssize_t count) except -1:
        """Turns the last `count` buckets into rows. Returns 0 as `scan` does."""
        cdef Py_ssize_t at = self.size - count
        cdef Key key
        for key in keys[:count]:
            self.rows[at] = self.ledger.table.first_guess(self.rows[at], key.length)
            at += 1
        at -= count
        for key in keys[:count]:
            self.rows[at] = self.ledger.table.find_from(self.rows[at], key.text, key.length)
            if self.rows[at] == NOWHERE:
                if not is_plain(key.text, key.length):
                    return 0
                self.strangers[at] = key.text[:key.length]
            at += 1
        return 1

    cdef str name(self, Py_ssize_t at):
        if self.rows[at] == NOWHERE:
            return orjson.loads(b'"%b"' % self.strangers[at])
        return self.ledger.table.names[self.rows[at]] or ""

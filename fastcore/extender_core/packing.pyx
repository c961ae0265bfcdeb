"""The inner loops of bin packing, on plain arrays. Bins are numbered, and the lowest score is the best."""

from array import array

from libc.math cimport INFINITY


def rule_out(double[::1] scores not None, const double[:, ::1] room not None, const double[::1] size not None,
             const unsigned char[::1] barred, dict avoided not None, double penalty):
    """Makes a bin's score infinite if it is barred or lacks room, and adds `penalty` to each avoided one.

    `room` has a row for each resource.
    """
    cdef Py_ssize_t resource, at
    cdef double amount
    for resource in range(size.shape[0]):
        amount = size[resource]
        for at in range(scores.shape[0]):
            if room[resource, at] < amount:
                scores[at] = INFINITY
    for at in range(0 if barred is None else barred.shape[0]):
        if barred[at]:
            scores[at] = INFINITY
    for at in avoided:
        scores[at] += penalty


def highest_first(list items not None, random, dict lowered not None):
    """Draws a rank for each item, less any amount by which it is lowered, and yields the items by rank.

    It sorts only as far as it is asked to.
    """
    cdef list left = list(items)
    cdef double[::1] ranks = array("d", bytes(8 * len(left)))
    cdef Py_ssize_t at, highest
    for at in range(len(left)):
        ranks[at] = <double>random() - <double>lowered.get(left[at], 0)
    for _ in range(len(left)):
        highest = 0
        for at in range(ranks.shape[0]):
            if ranks[at] >= ranks[highest]:
                highest = at
        ranks[highest] = -INFINITY
        yield left[highest]

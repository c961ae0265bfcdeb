"""Counts and groups in plain dictionaries, which hold no zero and no empty group."""


def add_count(dict counts not None, key, amount):
    add(counts, key, amount)


cdef inline int add(dict counts, key, amount) except -1:
    total = counts.get(key, 0) + amount
    if total:
        counts[key] = total
    else:
        counts.pop(key, None)
    return 0


def file_under(dict index not None, heading, key, entry):
    """Sets an entry of a group, or with None removes it."""
    cdef dict group = index.get(heading)
    if entry is not None:
        if group is None:
            group = index[heading] = {}
        group[key] = entry
    elif group is not None:
        group.pop(key, None)
        if not group:
            del index[heading]


def list_under(dict index not None, heading, entry, int sign):
    """Adds an entry to a short list, or removes that very object. A list takes far less than a dictionary."""
    cdef list group = index.get(heading)
    cdef Py_ssize_t at
    if sign > 0:
        if group is None:
            index[heading] = [entry]
        else:
            group.append(entry)
        return
    for at in reversed(range(0 if group is None else len(group))):
        if group[at] is entry:
            del group[at]
            if not group:
                del index[heading]
            return
    raise KeyError(heading)


def count_under(dict index not None, heading, key, amount):
    """Adds to a count in a group."""
    cdef dict group = index.get(heading)
    if group is None:
        group = index[heading] = {}
    add(group, key, amount)
    if not group:
        del index[heading]


def filed_under(dict index not None, heading, dict labels not None):
    """The entries for any of the labels, in an index by heading, by a label's key and by its value.

    None stands for any heading, and for any key.
    """
    cdef list found = []
    gather(index.get(heading), labels, found)
    gather(index.get(None), labels, found)
    return found


cdef int gather(dict by_key, dict labels, list found) except -1:
    cdef dict by_value, group
    if by_key is None:
        return 0
    by_value = by_key.get(None)
    if by_value is not None:
        for group in by_value.values():
            found.extend(group.values())
    for key, value in labels.items():
        by_value = by_key.get(key)
        if by_value is not None:
            group = by_value.get(value)
            if group is not None:
                found.extend(group.values())
    return 0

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


def filed_under(dict index not None, dict labels not None):
    """In an index by key and then by value, the entries under the key None and under each of the labels."""
    cdef list found = []
    cdef dict by_value = index.get(None), group
    if by_value is not None:
        for group in by_value.values():
            found.extend(group.values())
    for key, value in labels.items():
        by_value = index.get(key)
        if by_value is not None:
            group = by_value.get(value)
            if group is not None:
                found.extend(group.values())
    return found

class BerthError(Exception):
    """A fault that the user can fix. Its text is one line: the place, the cause and, if known, the remedy."""


class InputError(BerthError, ValueError):
    """A file, request or Kubernetes object that can't be read."""


class IgnoredField(InputError):
    """One field of an object can't be read. The rest of the object is used."""

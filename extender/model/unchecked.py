"""What an answer could not check."""

from typing import NamedTuple


class Unchecked(NamedTuple):
    """Something that could change a verdict of "fits" or "safe". What could not is only a note."""

    what: str  # such as "PodDisruptionBudgets" or "Prometheus monitoring/metrics"
    reason: str  # It says why, and what the user can do about it, in whole sentences.

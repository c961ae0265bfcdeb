"""Amounts as people read them."""

import time
from collections.abc import Sequence

from extender.model.resources import Amounts

_BINARY_UNITS = ("Ki", "Mi", "Gi", "Ti", "Pi", "Ei")


def show_amount(resource: str, amount: int) -> str:
    """Cpu and counts are exact. Bytes are rounded to a tenth of their unit."""
    if amount < 0:
        return f"-{show_amount(resource, -amount)}"
    if resource == "cpu":
        cores, milli = divmod(amount, 1000)
        return f"{milli}m" if milli and not cores else f"{cores}.{milli:03}".rstrip("0").rstrip(".")
    is_bytes = resource in ("memory", "storage", "ephemeral-storage") or resource.startswith("hugepages-")
    if amount < 1024 or not is_bytes:
        return str(amount)
    power = min((amount.bit_length() - 1) // 10, len(_BINARY_UNITS))
    whole, tenths = divmod((amount * 10 + 1024**power // 2) // 1024**power, 10)
    return f"{whole}.{tenths}".removesuffix(".0") + _BINARY_UNITS[power - 1]


def show_amounts(amounts: Amounts) -> str:
    """Such as `500m cpu, 1Gi memory`. Pod slots are left out."""
    listed = [name for name in in_usual_order(amounts) if name != "pods" and amounts[name]]
    return ", ".join(f"{show_amount(name, amounts[name])} {name}" for name in listed)


def in_usual_order(amounts: Amounts) -> list[str]:
    return sorted(amounts, key=lambda name: ({"cpu": 0, "memory": 1, "pods": 2}.get(name, 3), name))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str], most: int = 6) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def show_shortage(resource: str, short: int) -> str:
    unit = resource if resource != "pods" else "pod slot" if short == 1 else "pod slots"
    return f"{show_amount(resource, short)} {unit}"


def timestamp(unix_time: float | None = None) -> str:
    """A time as Kubernetes writes it. The default is now."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(unix_time))


def show_duration(seconds: float) -> str:
    for unit, length in (("d", 86_400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{int(seconds // length)}{unit}"
    return f"{int(seconds)}s"

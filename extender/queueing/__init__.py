"""Admission to a queue: order, gangs, and which gates to lift. Nothing here does I/O."""

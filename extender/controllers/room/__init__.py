"""Carries out a plan for making room, for `berth make-room --apply` and for `berth control`."""

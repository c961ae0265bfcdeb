"""Decisions: where a pod may go, and why not. No I/O."""

"""Answers for people: explanations, capacity, audits and reports. Nothing here does I/O."""

"""Berth's own rules, one to a file."""

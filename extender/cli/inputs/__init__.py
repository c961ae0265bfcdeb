"""Flags, and the clusters, files and names that they stand for."""

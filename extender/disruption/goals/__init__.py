"""One file for each goal of the search."""

"""Which pods may go, and the search for those that should. Nothing here does I/O."""

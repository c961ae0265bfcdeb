"""Each view gathers what its template shows, from the same reports as the commands."""

"""Models of the controllers that roll a workload out."""

"""The controllers of `berth control`, and the manager that runs them."""

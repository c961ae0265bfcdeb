"""What a drain, a loss, a release or new nodes would do. `simulation.py` is the way in."""

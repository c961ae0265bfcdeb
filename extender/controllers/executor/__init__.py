"""Carries out the plans for any goal. `mover.Mover` makes room, and `drainer.Drainer` empties nodes."""

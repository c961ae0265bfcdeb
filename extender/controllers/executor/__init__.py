"""Carries out the plans for any goal. `mover.Mover` is the way in."""

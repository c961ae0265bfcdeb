"""Stops Jobs, gangs and pods for a queue's guarantee, or to end a deadlock of gangs."""

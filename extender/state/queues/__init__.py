"""Queues, applications, gangs and the pods that wait in them."""

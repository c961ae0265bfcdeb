"""Indexes that follow the cluster's objects, so that no question has to visit them all."""

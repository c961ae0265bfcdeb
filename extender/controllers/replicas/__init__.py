"""Controller: replicas across clusters."""

"""Controller: canaries that tour the nodes."""

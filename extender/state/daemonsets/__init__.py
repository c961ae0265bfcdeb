"""DaemonSets' pods, and the room that is reserved for those that are still to come."""

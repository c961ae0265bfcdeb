"""The plan for getting DaemonSets onto nodes that were full first."""

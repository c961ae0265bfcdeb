"""What the API server would make of a manifest's pod, with one file for each larger plugin."""

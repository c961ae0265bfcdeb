"""What every long-running process needs: the HTTP server, probes, policy reload and logs."""

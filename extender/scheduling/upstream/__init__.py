"""Models of kube-scheduler's filters, one to a file that is named after the plugin."""

"""What a pod's owner will do once the pod has gone: which pod comes next, from which template, and when."""

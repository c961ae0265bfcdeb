"""kube-scheduler's own filters, other than resources and ports, for `explain` and `capacity`."""

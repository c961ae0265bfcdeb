"""The sidecar: kube-scheduler's verbs, the read-only API, probes, metrics and wake-ups."""

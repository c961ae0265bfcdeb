"""Kubeconfigs, credentials, credential plugins and proxies."""

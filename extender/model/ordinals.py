"""The labels that tell apart the replicas of a StatefulSet or an indexed Job."""

POD_INDEX = "apps.kubernetes.io/pod-index"
POD_NAME = "statefulset.kubernetes.io/pod-name"
JOB_INDEX = "batch.kubernetes.io/job-completion-index"

"""What users write or save: the policy, manifests, preferences and snapshots."""

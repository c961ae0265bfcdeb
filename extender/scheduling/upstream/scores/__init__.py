"""Models of kube-scheduler's score plugins. Each adds its weighted score to the nodes that passed."""

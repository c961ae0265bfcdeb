"""One file for each rule. A rule adds columns, masks and numbers to a question for the core."""

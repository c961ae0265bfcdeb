"""Why a pod waits, and what would end its wait."""

"""The page of `berth web` and the files of `berth report` and `-o html`. Nothing here changes a cluster."""

"""The JSON of every answer. The commands and the routes show these."""

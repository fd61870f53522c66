"""The Python API, and the logic that the command line shares with it."""

"""The stacked trainer, which trains many small networks at once, and the code that the neural methods share."""

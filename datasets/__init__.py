"""Built-in datasets: one file each, named as the dataset. Shared code lives in subpackages."""

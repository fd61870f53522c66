"""Built-in methods: one file each, named as the method. Shared code lives in subpackages."""

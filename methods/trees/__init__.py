"""Code that the tree-based methods share."""

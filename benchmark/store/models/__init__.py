"""A fitted model as data: its object graph, what may be restored from it, and the migrations of earlier formats."""

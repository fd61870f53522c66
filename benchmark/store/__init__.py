"""Stored formats and their migrations: the results database, exported records and model files."""

from ctbench.store.database import Store, resolve_store_path

__all__ = ["Store", "resolve_store_path"]

"""Fitting methods, and choosing their parameters on each draw by losses that use only observed rows."""

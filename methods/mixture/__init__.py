"""The zero-inflated Dirichlet-process mixture, and the two-part outcome model that it shares with `hurdle`."""

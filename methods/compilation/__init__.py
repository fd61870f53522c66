"""Compilation of the MCMC samplers' kernels by numba."""

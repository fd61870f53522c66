"""Nuisance models, cross-fitting and confidence intervals, shared by the scorer, the tuner, the analysis and methods.

Array shapes are given in terms of n rows, d covariates and k arms. A unit is a cluster, or a row if there are none.
"""

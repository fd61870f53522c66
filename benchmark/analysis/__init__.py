"""The analysis of a user's table: average effects, policy evaluation, heterogeneity, diagnostics and their report.

`result` runs the steps. Every estimate is a mean of the cross-fitted AIPW scores in `scores`. Array shapes are given in
terms of n rows, d covariates and k arms, and arm 0 is the control.
"""

"""Cox regression and survival curves, for the methods that model a hazard."""

"""The parts of `ensemble`: its outcome models, their stacking weights, and the adjustment of the stacked prediction."""

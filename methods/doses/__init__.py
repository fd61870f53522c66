"""The parts that the methods for a continuous dose share."""

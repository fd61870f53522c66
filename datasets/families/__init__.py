"""The shared parts of simulated datasets: designs, parameters, treatment assignment and response surfaces."""

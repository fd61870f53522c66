"""The leaderboard's tables and figures, built from the statistics in `ctbench.leaderboard`."""

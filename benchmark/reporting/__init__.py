"""Rendering of tables, figures and documents, shared by the analysis report and the leaderboard."""

"""The leaderboard. Top-level modules compute rankings from records; `presentation` and `site` display them."""

"""The leaderboard as documents: an HTML site, standalone HTML pages, and the published Markdown."""

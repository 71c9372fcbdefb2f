"""The steps of a pass. Each does one thing to a tile of rows while that tile is in cache."""

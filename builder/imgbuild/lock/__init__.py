"""From cells to locks, which name each file of an image by hash, and the store of those files."""

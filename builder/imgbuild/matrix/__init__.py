"""From a matrix file to checked cells. Needs no network and no engine."""

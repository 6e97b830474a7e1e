"""What `warm`, `verify` and `smoke` run."""

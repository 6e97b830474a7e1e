"""A stray package, which must not reach the wheel."""

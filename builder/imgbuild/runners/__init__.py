"""Where a stage runs: in this engine, on the null device, or on a rented pod."""

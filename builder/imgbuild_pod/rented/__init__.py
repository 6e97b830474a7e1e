"""The smoke test on a rented pod, from which nothing comes back but the log."""

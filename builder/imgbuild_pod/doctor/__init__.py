"""Is this machine fit to train on? Probes gather facts, and pure functions judge them."""

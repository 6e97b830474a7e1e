"""Other people's servers: registries and GPU providers, under one retry policy."""

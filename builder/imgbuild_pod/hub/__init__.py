"""Gives unchanged calls to the Hugging Face Hub the commits and files that were locked."""

"""Providers' templates, from which a person starts a pod with one click."""

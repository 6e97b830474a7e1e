"""Recognises credentials in text and in files, and takes them out of messages."""

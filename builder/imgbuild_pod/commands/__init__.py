"""One module for each command: parse, call, print. Each imports its machinery when it runs."""

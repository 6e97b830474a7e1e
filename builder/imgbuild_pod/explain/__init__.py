"""From a log to the root cause of its failure. The rules are data, in families/."""

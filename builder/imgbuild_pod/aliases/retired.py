"""Released names that have nothing of the same shape in today's code."""

LOSS = r"""(?i)loss['"]?\s*[:=]?\s*(?:tensor\()?([-+]?(?:nan|inf|\d*\.?\d+(?:e[-+]?\d+)?))\b"""

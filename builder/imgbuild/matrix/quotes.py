"""Reads the quotes in a command, to find those that are never closed."""

import re
import shlex

# A shell reads quotes within these by other rules than shlex does.
_BEYOND_SHLEX = re.compile(r"<<|\$['({]|`")
_APOSTROPHE = re.compile(r"(?<=\w)'(?=\w)")


def are_closed(text: str, comments: bool = False) -> bool:
    if "'" not in text and '"' not in text:
        return True
    try:
        shlex.split(f"{text} ", comments)  # the space is for a last backslash to escape
    except ValueError:
        return False
    return True


def outside(text: str) -> str:
    """What is between no quotes."""
    return re.sub(r"'[^']*'|\"[^\"]*\"", "", text)


def is_surely_unclosed(command: str) -> bool:
    """Whether a shell would refuse the command for its quotes."""
    return not (
        _BEYOND_SHLEX.search(command) or are_closed(command) or are_closed(command, comments=True)
    )


def closes_in_comment(value: str, comment: str) -> bool:
    """Whether what YAML took for a comment is the rest of a quotation in the value."""
    value, comment = _APOSTROPHE.sub("", value), _APOSTROPHE.sub("", comment)
    return not are_closed(value) and are_closed(value + comment)

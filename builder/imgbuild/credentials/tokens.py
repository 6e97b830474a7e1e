"""Credentials that can be told by their shape alone."""

import re

# Only shapes that their issuers made recognisable. `hf_transfer` and `sk-learn` are none.
_SHAPES = {
    "a Hugging Face token": r"(?:hf_(?:oauth_)?|api_org_)[A-Za-z0-9]{20,}",
    "a GitHub token": r"gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}",
    "a GitLab token": r"gl(?:pat|dt|rt|cbt)-[\w-]{20,}",
    "an AWS access key": r"(?:AKIA|ASIA)[A-Z0-9]{16}\b",
    "a Google API key": r"AIza[\w-]{35}",
    "a RunPod API key": r"rpa_[A-Za-z0-9]{20,}",
    "a Weights & Biases key": r"wandb_v1_\w{20,}",
    "a Docker Hub token": r"dckr_[po]at_[\w-]{20,}",
    "a PyPI token": r"pypi-Ag[\w-]{30,}",
    "an npm token": r"npm_[A-Za-z0-9]{36}",
    "an NVIDIA API key": r"nvapi-[\w-]{30,}",
    "a Slack token": r"xox[abeprs]-\d[\w-]{15,}",
    "an API key": r"sk-(?:(?:proj|ant|svcacct|or)-[\w-]{30,}|[A-Za-z0-9]{32,})",
    "a webhook's secret": r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)"
    r"/[\w/-]{20,}",
    "a JSON web token": r"(?<!-)eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{10,}",
    "a private key": r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----[\s\w\\+/=:,-]{40,}",
}
TOKEN = re.compile(
    r"(?<![A-Za-z0-9])(?:{})".format("|".join(f"({shape})" for shape in _SHAPES.values())), re.ASCII
)
_UUID = re.compile(r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def token_in(text: str) -> str | None:
    """What kind of token the text holds, in words for a message."""
    found = TOKEN.search(text)
    return list(_SHAPES)[found.lastindex - 1] if found and found.lastindex else None


def looks_random(text: str) -> bool:
    """Whether a machine, and no person, seems to have chosen some of it."""
    runs = re.findall(r"[A-Za-z0-9]{16,}", text)
    return any(not run.isalpha() and not run.isdigit() for run in runs) or bool(_UUID.search(text))

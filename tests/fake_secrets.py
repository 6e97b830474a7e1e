"""Made-up credentials, put together here so that no scanner takes them for real ones."""

RANDOM = "q7Zk" + "3Vw9" * 8
HF_TOKEN = "hf" + "_" + RANDOM[:34]
GITHUB_TOKEN = "ghp" + "_" + RANDOM
_MARK = "-----{} OPENSSH " + "PRIVATE KEY-----\n"
PRIVATE_KEY = _MARK.format("BEGIN") + f"{RANDOM * 2}\n" + _MARK.format("END")

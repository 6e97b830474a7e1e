"""Makes the real loopback registry private, with the token exchange that hosted ones use."""

import base64

import httpx
from fake_cloud import Service

USER, PASSWORD = "ci", "password-that-nobody-may-see"
BASIC = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()


class Door(Service):
    def __init__(self, registry):
        super().__init__()
        self.client = httpx.Client(base_url=f"http://{registry}")

    def answer(self, request):
        given = request.headers["Authorization"]
        if request.path == "/token":
            if request.method != "GET":
                return 404, {}
            return (200, {"token": "issued"}) if given == f"Basic {BASIC}" else (401, {})
        if given != "Bearer issued":
            challenge = f'Bearer realm="{self.url}/token",service="door"'
            return 401, b"", {"WWW-Authenticate": challenge}
        behind = self.client.request(
            request.method,
            request.path,
            params=request.query,
            headers=request.headers.items(),
            content=request.content,
        )
        headers = {name.title(): value for name, value in behind.headers.items()}
        headers.pop("Transfer-Encoding", None)
        return behind.status_code, behind.content, headers

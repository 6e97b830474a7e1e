"""Answers a registry's challenge, with a password or with a token from its own service."""

import base64
import re
from collections.abc import Generator

import docker.auth
import httpx

from imgbuild.remote.registry.names import Login


class RegistryAuth(httpx.Auth):
    def __init__(self, root: str, login: Login | None) -> None:
        self._host = httpx.URL(root).netloc
        self._login = login
        self._header: str | None = None

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        if request.url.netloc != self._host:  # storage, which a signed address opens
            yield request
            return
        if self._header:
            request.headers["Authorization"] = self._header
        response = yield request
        if response.status_code != 401 or response.url.netloc != self._host:
            return
        scheme, _, rest = response.headers.get("WWW-Authenticate", "").partition(" ")
        challenge = dict(re.findall(r'(\w+)="([^"]*)"', rest))
        if scheme.lower() == "bearer" and "realm" in challenge:
            answer = yield self._token_request(challenge, request.headers["User-Agent"])
            if not answer.is_success:
                return
            answer.read()
            issued = answer.json()
            self._header = f"Bearer {issued.get('token') or issued.get('access_token')}"
        elif self._login:
            self._header = _basic(self._login)
        else:
            return
        request.headers["Authorization"] = self._header
        yield request

    def _token_request(self, challenge: dict[str, str], agent: str) -> httpx.Request:
        realm, login = challenge["realm"], self._login
        asked = {name: value for name, value in challenge.items() if name in ("service", "scope")}
        limit = {"timeout": httpx.Timeout(60).as_dict()}
        headers = {"User-Agent": agent}
        if login and login.username == docker.auth.TOKEN_USERNAME:
            asked |= {"grant_type": "refresh_token", "refresh_token": login.password}
            form = asked | {"client_id": "imgbuild"}
            return httpx.Request("POST", realm, data=form, headers=headers, extensions=limit)
        headers |= {"Authorization": _basic(login)} if login else {}
        address = httpx.URL(realm).copy_merge_params(asked)  # the realm may have a query of its own
        return httpx.Request("GET", address, headers=headers, extensions=limit)


def _basic(login: Login) -> str:
    return "Basic " + base64.b64encode(f"{login.username}:{login.password}".encode()).decode()

"""Tokens from an OpenID Connect library's own login flow, used by PyIceberg."""

from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

import pytest
import requests
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.exceptions import ForbiddenError

from conftest import StartGateway
from harness.gateway import Gateway
from harness.process import Processes, answers, tool


class Issuer:
    def __init__(self, processes: Processes) -> None:
        self._processes = processes
        self._address = f"127.0.0.1:{processes.port()}"
        self.url = f"http://{self._address}/oidc"

    @contextmanager
    def running(self) -> Iterator[None]:
        """Runs the issuer with a new signing key."""
        with self._processes.run([tool("bin/oidc-issuer"), self._address], self._processes.folder("issuer")) as process:
            process.wait_until(lambda: answers(f"{self.url}/.well-known/openid-configuration"), timeout=60)
            yield

    def log_in(self, scope: str = "openid profile groups") -> str:
        """Goes through the authorization code flow, and returns the ID token."""
        ask = {"client_id": "bergway", "scope": scope, "state": "s", "response_type": "code", "redirect_uri": self.url}
        redirect = requests.get(f"{self.url}/authorize", params=ask, allow_redirects=False, timeout=30)
        code = parse_qs(urlsplit(redirect.headers["Location"]).query)["code"][0]
        form = {"client_id": "bergway", "client_secret": "issuer-secret", "grant_type": "authorization_code"}
        return str(requests.post(f"{self.url}/token", data={**form, "code": code}, timeout=30).json()["id_token"])


def gateway_for(issuer: Issuer, start_gateway: StartGateway, audience: str = "bergway") -> Gateway:
    return start_gateway(
        {
            "upstreams": {"embedded": {"type": "local"}},
            "warehouses": {"lake": {"upstream": "embedded"}},
            "auth": {
                "oidc": [{"issuer": issuer.url, "audience": audience, "user_claims": ["preferred_username", "sub"]}],
                "groups": {"fraud": {"ids": ["0760"]}},
            },
            "policy": {"grants": [{"to": "group:fraud", "resource": "lake", "allow": ["create"]}]},
        }
    )


def status(gateway: Gateway, token: str) -> int:
    headers = {"Authorization": f"Bearer {token}"}
    return requests.get(f"{gateway.url}/v1/lake/namespaces", headers=headers, timeout=30).status_code


def test_a_user_has_the_groups_that_the_issuer_states(processes: Processes, start_gateway: StartGateway) -> None:
    issuer = Issuer(processes)
    gateway = gateway_for(issuer, start_gateway)
    with issuer.running():
        catalog = RestCatalog("lake", uri=gateway.url, warehouse="lake", token=issuer.log_in())
        catalog.create_namespace("cases")
        assert catalog.list_namespaces() == [("cases",)]
        assert "fraud" in gateway.audit(operation="listNamespaces", principal="user:investigator")[0]["groups"]

        with pytest.raises(ForbiddenError):
            RestCatalog("lake", uri=gateway.url, warehouse="lake", token=issuer.log_in("openid profile"))
        assert status(gateway_for(issuer, start_gateway, audience="another"), issuer.log_in()) == 401

        form = {
            "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
            "subject_token_type": "urn:ietf:params:oauth:token-type:id_token",
            "subject_token": issuer.log_in(),
        }
        exchanged = requests.post(f"{gateway.url}/v1/oauth/tokens", data=form, timeout=30).json()
        assert exchanged["expires_in"] <= 600  # the issuer's ten minutes, not the gateway's hour
        assert status(gateway, exchanged["access_token"]) == 200


def test_a_new_key_is_fetched_and_an_outage_is_not_a_refusal(processes: Processes, start_gateway: StartGateway) -> None:
    issuer = Issuer(processes)
    gateway = gateway_for(issuer, start_gateway)
    with issuer.running():
        first, withdrawn = issuer.log_in(), issuer.log_in()
        assert status(gateway, first) == 200
    with issuer.running():
        rotated = issuer.log_in()
    assert status(gateway, rotated) == 503
    with issuer.running():
        assert status(gateway, issuer.log_in()) == 200
        assert status(gateway, withdrawn) == 401

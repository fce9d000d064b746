"""`bergway serve` as a child process."""

import json
import signal
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import requests
import yaml

from harness.process import Process, Processes, answers
from harness.servers import S3

Config = Mapping[str, Any]

# One key for all, so that gateways on one Redis are replicas of each other.
SECRET_KEY = "a-secret-key-for-tests-0123456789abcdef"


def _secret(client_id: str) -> str:
    return f"{client_id}-secret-for-tests"


def client(client_id: str, *groups: str, **attributes: Any) -> dict[str, Any]:
    """Returns an entry for `auth.clients`, with the secret that Gateway.login uses."""
    entry = {"id": client_id, "secret": _secret(client_id), "groups": list(groups), "attributes": attributes}
    return {key: value for key, value in entry.items() if value}


def local_warehouse(s3: S3, **vending: str) -> dict[str, Any]:
    """Returns a configuration to start from: the `local` warehouse "sales" in a new bucket, with STS vending.

    The client "engineer" may write, create and drop, and "analyst" may read.
    """
    storage = {
        "roots": [f"s3://{s3.new_bucket()}/"],
        "properties": s3.properties,
        "vending": {"role_arn": "arn:aws:iam::123456789012:role/vending", **vending},
    }
    return {
        "upstreams": {"embedded": {"type": "local"}},
        "warehouses": {"sales": {"upstream": "embedded", "storage": storage}},
        "auth": {"clients": [client("engineer", "engineers"), client("analyst", "analysts")]},
        "policy": {
            "grants": [
                {"to": ["group:engineers"], "resource": "sales", "allow": ["write", "create", "drop"]},
                {"to": ["group:analysts"], "resource": "sales", "allow": ["read"]},
            ]
        },
    }


@dataclass(frozen=True)
class Login:
    """All that an engine is told."""

    url: str
    warehouse: str
    client_id: str
    secret: str

    def request(self, method: str, path: str, **options: Any) -> requests.Response:
        """Calls a route under the warehouse's prefix, such as "namespaces/retail", with HTTP Basic."""
        url = f"{self.url}/v1/{self.warehouse}/{path}"
        return requests.request(method, url, auth=(self.client_id, self.secret), timeout=120, **options)


class Gateway:
    """A gateway with its own ports and data_dir. Its configuration needs no `version` or `server`."""

    process: Process

    def __init__(self, binary: Path, processes: Processes) -> None:
        self._binary = binary
        self._processes = processes
        self.folder = processes.folder("gateway")
        self.config_file = self.folder / "bergway.yaml"
        self.data_dir = self.folder / "data"
        self._server = {
            "listen": f"127.0.0.1:{processes.port()}",
            "admin_listen": f"127.0.0.1:{processes.port()}",
            "data_dir": str(self.data_dir),
            "secret_key": SECRET_KEY,
        }
        self.url = f"http://{self._server['listen']}"
        self.admin_url = f"http://{self._server['admin_listen']}"

    @contextmanager
    def serve(self, config: Config, env: Mapping[str, str] | None = None) -> Iterator[None]:
        self._write(config)
        with self._processes.run([self._binary, "serve", "--config", self.config_file], self.folder, env) as process:
            self.process = process
            process.wait_until(lambda: answers(f"{self.url}/health/ready"), timeout=60)
            yield

    def reload(self, config: Config) -> None:
        """Replaces the configuration, and returns when the new one is in force."""
        before = self._reloads()
        self._write(config)
        self.process.child.send_signal(signal.SIGHUP)
        self.process.wait_until(lambda: self._reloads() > before, "reload", timeout=60)

    def login(self, client_id: str, warehouse: str) -> Login:
        return Login(self.url, warehouse, client_id, _secret(client_id))

    def command(self, *arguments: str) -> str:
        """Runs another bergway command on this gateway's configuration, and returns what it printed."""
        command = [str(self._binary), *arguments, "--config", str(self.config_file)]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    def audit(self, **fields: object) -> list[dict[str, Any]]:
        """Returns the audit records that have the given fields, oldest first."""
        files = sorted((self.data_dir / "audit").glob("*.jsonl"))
        # What follows the last line end is a record that is still being written.
        records = (json.loads(line) for file in files for line in file.read_bytes().split(b"\n")[:-1])
        return [record for record in records if all(record.get(key) == value for key, value in fields.items())]

    def metric(self, series: str) -> float:
        """Returns one series, spelled as /metrics spells it, or 0 if it is not there yet."""
        lines = requests.get(f"{self.admin_url}/metrics", timeout=60).text.splitlines()
        return next((float(line.rpartition(" ")[2]) for line in lines if line.startswith(f"{series} ")), 0.0)

    def _reloads(self) -> int:
        return self.process.output().count("reloaded")

    def _write(self, config: Config) -> None:
        whole = {"version": 1, **config, "server": {**self._server, **config.get("server", {})}}
        # The gateway watches the file, and must not see half of it. The trip through JSON avoids YAML aliases.
        draft = self.config_file.with_suffix(".new")
        draft.write_text(yaml.safe_dump(json.loads(json.dumps(whole)), sort_keys=False))
        draft.replace(self.config_file)

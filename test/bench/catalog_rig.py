"""A gateway with every feature on, an upstream that costs next to nothing, and wrk to load them."""

import functools
import json
import os
import random
import subprocess
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import requests

from harness.gateway import Gateway, client
from harness.process import CHECKOUT, Process, Processes, listens, tool

CALLERS = [f"caller{number}" for number in range(100)]
SMALL, LARGE = 20_000, 2_000_000
MIB = 1 << 20


def metadata(name: str, size: int) -> str:
    """Returns the metadata of a table of 30 columns, with as many snapshots as make it size bytes."""
    return _template(size).replace("NAME", name).replace("UUID", str(uuid.uuid5(uuid.NAMESPACE_URL, name)))


@functools.cache
def _template(size: int) -> str:
    chance, location = random.Random(size), "s3://lake/db/NAME"
    columns = ["id", "email", "ssn", "region", *(f"measure_{number}" for number in range(26))]
    fields = [{"id": i + 1, "name": column, "required": False, "type": "string"} for i, column in enumerate(columns)]
    table: dict[str, Any] = {
        "format-version": 2,
        "table-uuid": "UUID",
        "location": location,
        "last-column-id": len(fields),
        "current-schema-id": 0,
        "schemas": [{"type": "struct", "schema-id": 0, "fields": fields}],
        "default-spec-id": 0,
        "partition-specs": [{"spec-id": 0, "fields": []}],
        "last-partition-id": 999,
        "default-sort-order-id": 0,
        "sort-orders": [{"order-id": 0, "fields": []}],
        "properties": {"owner": "etl", "write.parquet.compression-codec": "zstd"},
        "snapshots": [],
        "snapshot-log": [],
    }
    left = size - len(compact(table))
    while left > 0:
        sequence, snapshot_id = len(table["snapshots"]) + 1, chance.getrandbits(62)
        stamp = {"snapshot-id": snapshot_id, "timestamp-ms": 1_700_000_000_000 + 60_000 * sequence}
        counts = (f"{kind}-{what}" for kind in ("added", "total") for what in ("data-files", "records", "files-size"))
        snapshot = {
            **stamp,
            **({"parent-snapshot-id": table["current-snapshot-id"]} if sequence > 1 else {}),
            "sequence-number": sequence,
            "schema-id": 0,
            "summary": {"operation": "append", **{count: str(chance.getrandbits(24)) for count in counts}},
            "manifest-list": f"{location}/metadata/snap-{snapshot_id}-{uuid.UUID(int=chance.getrandbits(128))}.avro",
        }
        table["snapshots"].append(snapshot)
        table["snapshot-log"].append(stamp)
        table["current-snapshot-id"], table["last-sequence-number"] = snapshot_id, sequence
        table["last-updated-ms"] = stamp["timestamp-ms"]
        table["refs"] = {"main": {"snapshot-id": snapshot_id, "type": "branch"}}
        left -= len(compact([snapshot, stamp]))
    return compact(table)


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


@contextmanager
def workspace() -> Iterator[tuple[Processes, Path]]:
    """Yields a place for processes, and the program: $BERGWAY_BIN, or else built from the checkout."""
    for name in [name for name in os.environ if name.startswith("OTEL_") or name in ("GOGC", "GOMEMLIMIT")]:
        del os.environ[name]
    os.environ.update(NO_PROXY="127.0.0.1", no_proxy="127.0.0.1")
    with tempfile.TemporaryDirectory(prefix="bergway-bench-") as folder:
        binary = Path(os.environ.get("BERGWAY_BIN") or f"{folder}/bergway").resolve()
        if not os.environ.get("BERGWAY_BIN"):
            subprocess.run(["go", "build", "-o", binary, "./cmd/bergway"], cwd=CHECKOUT, check=True)
        yield Processes(Path(folder)), binary


@contextmanager
def run_nginx(
    processes: Processes, server: str, http: str = "", workers: str = "auto"
) -> Iterator[tuple[str, Process]]:
    """Runs nginx with the given directives, and yields its URL."""
    folder, port = processes.folder("nginx"), processes.port()
    temporary = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(f"""
        daemon off; pid nginx.pid; worker_processes {workers}; {"user root;" if os.getuid() == 0 else ""}
        events {{ worker_connections 1024; }}
        http {{
            {temporary} sendfile on; tcp_nopush on; keepalive_requests 1000000; default_type application/json; {http}
            server {{ listen 127.0.0.1:{port} reuseport; {server} }}
        }}""")
    with processes.run([tool("bin/nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"], folder) as process:
        try:
            process.wait_until(lambda: listens(port))
            yield f"http://127.0.0.1:{port}", process
        finally:
            process.child.terminate()  # SIGKILL would leave its workers running
            process.child.wait()


@contextmanager
def run_origin(processes: Processes, sizes: dict[str, int]) -> Iterator[str]:
    """Runs a catalog of static files with ETags, under any prefix. A table that sizes lacks is a copy of the first."""
    folder = processes.folder("tables")
    labels = {"fields": [{"field-id": 3, "labels": {"pii": "ssn"}}]}
    for name, size in sizes.items():
        location = f"s3://lake/db/{name}/metadata/00001.metadata.json"
        reply = {"metadata-location": location, "metadata": "METADATA", "labels": labels}
        (folder / name).write_text(compact(reply).replace('"METADATA"', metadata(name, size)))
    server = f"""
        access_log off; root {folder};
        location = /v1/config {{ return 200 '{{"defaults":{{}},"overrides":{{}}}}'; }}
        location = /v1/traces {{ client_max_body_size 0; return 204; }}
        location ~ /namespaces/db/tables/(\\w+)$ {{ try_files /$1 /{next(iter(sizes))} =404; }}"""
    with run_nginx(processes, server, workers="1") as (url, _):
        yield url


def configuration(origin: str, redis_url: str) -> dict[str, Any]:
    """Returns the warehouses "cached" and "uncached". Callers are exempt from the rules, which are still decided."""
    exempt = {"except": ["group:analysts"]}
    return {
        "upstreams": {"origin": {"type": "rest", "uri": origin}},
        "warehouses": {
            "cached": {"upstream": "origin", "prefix": "cached"},
            "uncached": {"upstream": "origin", "prefix": "uncached", "cache": {"ttl": "0s"}},
        },
        "auth": {"clients": [client(name, "analysts") for name in CALLERS]},
        "labels": {
            "rules": [
                {"label": "pii=ssn", "classify": "pii.ssn"},
                {"column": ["*email*"], "classify": "pii.email"},
                {"column": ["region"], "classify": "geo.region"},
            ]
        },
        "policy": {
            "grants": [{"name": "read", "to": ["group:analysts"], "resource": ["cached", "uncached"], "allow": "read"}],
            "denies": [{"name": "confidential", "classification": "confidential"}],
            "masks": [
                {"name": "ssn", "classification": "pii.ssn", "action": "show-last-4", **exempt},
                {"name": "email", "classification": "pii.email", "action": "mask-alphanum", **exempt},
            ],
            "row_filters": [{"name": "eu", "classification": "geo.region", "where": "{geo.region} = 'EU'", **exempt}],
        },
        "cache": {"redis": {"url": redis_url}},
    }


def tokens(gateway: Gateway) -> list[str]:
    logins = (gateway.login(name, "cached") for name in CALLERS)
    forms = ({"grant_type": "client_credentials", "client_id": x.client_id, "client_secret": x.secret} for x in logins)
    return [requests.post(f"{gateway.url}/v1/oauth/tokens", form, timeout=60).json()["access_token"] for form in forms]


def peak_memory(process: Process) -> float:
    """Returns the highest resident size so far, in MiB."""
    status = Path(f"/proc/{process.child.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def cpu_seconds(pid: int) -> float:
    """Returns the CPU time of a process and its children."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    children = Path(f"/proc/{pid}/task/{pid}/children")
    own = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    return own + sum(cpu_seconds(int(child)) for child in (children.read_text().split() if children.exists() else []))


@dataclass(frozen=True)
class Load:
    """What wrk saw. Latencies are in milliseconds."""

    requests: int
    rate: float
    p50: float
    p99: float


def wrk(processes: Processes, url: str, paths: Sequence[str], bearers: Sequence[str], seconds: int) -> Load:
    """Cycles over paths and tokens on 64 connections. Any failed request is an error."""
    folder = processes.folder("wrk")
    (folder / "requests").write_text("".join(f"{path} {bearers[i % len(bearers)]}\n" for i, path in enumerate(paths)))
    script = Path(__file__).with_name("cycle.lua")
    command = [str(tool("bin/wrk")), "-t1", "-c64", f"-d{seconds}s", "--timeout", "60s", "-s", str(script), url]
    output = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout
    count, micros, failed, p50, p99 = map(int, output.splitlines()[-1].split())
    if failed:
        raise RuntimeError(f"{failed} of {count} requests to {url}{paths[0]} failed:\n{output}")
    return Load(count, count / micros * 1e6, p50 / 1000, p99 / 1000)

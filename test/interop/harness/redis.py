"""Redis as a Cluster, under a Sentinel, and with TLS. Each yields the gateway's `cache.redis` section."""

import itertools
import socket
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from harness.process import Process, Processes, listens


def ask(port: int, command: str) -> str:
    """Sends one command, and returns the reply as it is on the wire."""
    with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
        connection.sendall(f"{command}\r\nPING\r\n".encode())
        return "".join(itertools.takewhile(lambda line: line != "+PONG\n", connection.makefile()))


@contextmanager
def _run(processes: Processes, port: int, settings: str, *flags: str) -> Iterator[Process]:
    folder = processes.folder("redis")
    (folder / "redis.conf").write_text(f"bind 127.0.0.1\nport {port}\n{settings}\n")
    with processes.run(["redis-server", "redis.conf", *flags], folder) as process:
        process.wait_until(lambda: listens(port))
        yield process


@contextmanager
def run_cluster(processes: Processes) -> Iterator[dict[str, Any]]:
    ports = [processes.port() for _ in range(3)]
    with ExitStack() as running:
        nodes = [running.enter_context(_run(processes, port, 'save ""\ncluster-enabled yes')) for port in ports]
        for i, port in enumerate(ports):
            ask(port, f"CLUSTER SET-CONFIG-EPOCH {i + 1}")
            ask(port, f"CLUSTER ADDSLOTSRANGE {i * 16384 // 3} {(i + 1) * 16384 // 3 - 1}")
            for earlier in ports[:i]:
                ask(earlier, f"CLUSTER MEET 127.0.0.1 {port}")
        nodes[0].wait_until(lambda: all("cluster_state:ok" in ask(port, "CLUSTER INFO") for port in ports), "join")
        yield {"mode": "cluster", "addresses": [f"127.0.0.1:{port}" for port in ports]}


@contextmanager
def run_sentinel(processes: Processes) -> Iterator[tuple[dict[str, Any], Process]]:
    """Runs a master, its standby and a sentinel. It yields the master too, to be killed."""
    first, second, watcher = (processes.port() for _ in range(3))
    watch = f"sentinel monitor main 127.0.0.1 {first} 1\nsentinel down-after-milliseconds main 2000\n"
    with (
        _run(processes, first, 'save ""\nrepl-diskless-sync-delay 0') as master,
        _run(processes, second, f'save ""\nreplicaof 127.0.0.1 {first}') as standby,
    ):
        standby.wait_until(lambda: "master_link_status:up" in ask(second, "INFO replication"), "follow")
        with _run(processes, watcher, watch + "sentinel failover-timeout main 4000", "--sentinel") as sentinel:
            sentinel.wait_until(lambda: "slaves=1" in ask(watcher, "INFO sentinel"), "find the standby")
            yield {"mode": "sentinel", "addresses": [f"127.0.0.1:{watcher}"], "master_name": "main"}, master


@contextmanager
def run_with_tls(processes: Processes) -> Iterator[dict[str, Any]]:
    """Runs one server that takes only TLS, and asks for a password."""
    folder, port, password = processes.folder("certificate"), processes.port(), "a-password-for-tests"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=redis"
    subprocess.run(
        [*make.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=folder, check=True, capture_output=True
    )
    settings = f'save ""\nport 0\ntls-port {port}\ntls-auth-clients no\nrequirepass {password}\n'
    with _run(processes, port, f"{settings}tls-cert-file {folder}/cert\ntls-key-file {folder}/key"):
        yield {"url": f"rediss://127.0.0.1:{port}", "password": password, "ca_file": f"{folder}/cert"}

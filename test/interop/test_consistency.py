"""Three replicas on one Redis take changes and reads at once, and porcupine looks for a stale read."""

import itertools
import json
import random
import re
import socket
import socketserver
import subprocess
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import pytest
import requests

from harness.gateway import Gateway, client
from harness.process import Processes, tool
from harness.redis import run_cluster, run_sentinel, run_with_tls

PAIRS, CALLERS, CALLS = 2, 6, 120
WEIGHTS = {"load": 12, "list": 2, "commit": 3, "create": 1, "rename": 2, "drop": 1}
READS = ("load", "list")
SCHEMA = {"type": "struct", "fields": [{"id": 1, "name": "id", "required": False, "type": "long"}]}


class Run:
    """Records calls on pairs of table names. A table holds one value, and is renamed within its pair."""

    def __init__(self, replicas: list[Gateway]) -> None:
        self.replicas = replicas
        self.history: list[dict[str, Any]] = []
        self.seeds = itertools.count(1)
        replicas[0].login("etl", "lake").request("POST", "namespaces", json={"namespace": ["db"]}).raise_for_status()

    def hits(self) -> list[float]:
        return [replica.metric('bergway_cache_events_total{event="hit"}') for replica in self.replicas]

    def play(self, calls: int = CALLS) -> None:
        with ThreadPoolExecutor(CALLERS) as pool:
            list(pool.map(self._caller, itertools.islice(self.seeds, CALLERS), [calls] * CALLERS))

    def _caller(self, seed: int, calls: int) -> None:
        chance = random.Random(seed)
        with requests.Session() as session:
            session.auth, session.trust_env = ("etl", self.replicas[0].login("etl", "lake").secret), False
            for number, kind in enumerate(chance.choices(list(WEIGHTS), list(WEIGHTS.values()), k=calls)):
                url, pair, name = chance.choice(self.replicas).url, chance.randrange(PAIRS), chance.randrange(2)
                began = time.monotonic_ns()
                value = send(session, url, kind, f"t{pair}_{name}", f"t{pair}_{1 - name}", f"{seed}.{number}")
                if value is not None:
                    times = {"began": began, "ended": time.monotonic_ns()}
                    self.history.append({"pair": pair, "kind": kind, "name": name, "value": value, **times})

    def stale_reads(self, allowed_seconds: int = 0) -> list[dict[str, Any]]:
        """A read that may be stale is checked as if it had begun that much earlier."""
        stale = []
        for pair in range(PAIRS):
            calls = [
                {**call, "began": call["began"] - allowed_seconds * 10**9} if call["kind"] in READS else call
                for call in self.history
                if call["pair"] == pair
            ]
            stale += json.loads(
                subprocess.check_output(tool("bin/history-checker"), input=json.dumps(calls), text=True)
            )
        return stale

    def check(self, allowed_seconds: int = 0) -> None:
        assert self.stale_reads(allowed_seconds) == []
        assert {call["kind"] for call in self.history} == set(WEIGHTS)
        assert min(self.hits()) > 0, "a replica never used its cache"


def send(session: requests.Session, url: str, kind: str, name: str, other: str, value: str) -> str | None:
    """Returns the value that the call wrote or read, which is "" for no table, or None for a refused change."""
    tables = f"{url}/v1/lake/namespaces/db/tables"
    match kind:
        case "load":
            reply = session.get(f"{tables}/{name}")
            value = reply.json()["metadata"]["properties"]["value"] if reply.ok else ""
        case "list":
            reply = session.get(tables)
            value = name if name in [table["name"] for table in reply.json()["identifiers"]] else ""
        case "create":
            reply = session.post(tables, json={"name": name, "schema": SCHEMA, "properties": {"value": value}})
        case "commit":
            update = {"action": "set-properties", "updates": {"value": value}}
            reply = session.post(f"{tables}/{name}", json={"requirements": [], "updates": [update]})
        case "rename":
            names = {"source": {"namespace": ["db"], "name": name}, "destination": {"namespace": ["db"], "name": other}}
            reply, value = session.post(f"{url}/v1/lake/tables/rename", json=names), ""
        case _:
            reply, value = session.delete(f"{tables}/{name}"), ""
    assert reply.status_code in (200, 204, 404, 409), reply.text
    return value if reply.ok or kind in READS else None


@contextmanager
def three_replicas(bergway: Path, processes: Processes, redis: dict[str, Any], ttl: str = "1h") -> Iterator[Run]:
    """They share a data_dir, and so one embedded catalog."""
    config = {
        "server": {"data_dir": str(processes.folder("data"))},
        "upstreams": {"embedded": {"type": "local"}},
        "warehouses": {"lake": {"upstream": "embedded"}},
        "auth": {"clients": [client("etl")]},
        "policy": {"grants": [{"to": ["client:etl"], "resource": "lake", "allow": ["all"]}]},
        "cache": {"ttl": ttl, "redis": redis},
    }
    replicas = [Gateway(bergway, processes) for _ in range(3)]
    with ExitStack() as running:
        for replica in replicas:
            running.enter_context(replica.serve(config))
        yield Run(replicas)


@pytest.mark.parametrize("topology", [run_with_tls, run_cluster])
def test_no_read_is_stale(bergway: Path, processes: Processes, topology: Any) -> None:
    with topology(processes) as redis, three_replicas(bergway, processes, redis) as run:
        run.play()
        run.check()


def test_a_failover_leaves_reads_stale_for_at_most_the_ttl(bergway: Path, processes: Processes) -> None:
    with run_sentinel(processes) as (redis, master), three_replicas(bergway, processes, redis, ttl="1s") as run:
        run.play(CALLS // 2)
        with ThreadPoolExecutor() as pool:
            playing, before = pool.submit(run.play, 10), len(run.history)
            master.wait_until(lambda: len(run.history) > before, "see a call")
            master.kill()
            playing.result()

        def all_hit_again() -> bool:
            before = run.hits()
            run.play(10)
            return all(now > then for now, then in zip(run.hits(), before, strict=True))

        run.replicas[0].process.wait_until(all_hit_again, "use the new master")
        run.play(CALLS // 2)
        run.check(allowed_seconds=1)


@contextmanager
def swallowing_invalidations(redis_url: str) -> Iterator[str]:
    """Relays to Redis, but turns each HDEL on another key. Generations then never change, as if none were checked."""

    def copy(source: socket.socket, target: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(re.sub(rb"(hdel\r\n\$\d+\r\n)b", rb"\1x", data))
            target.shutdown(socket.SHUT_RDWR)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with socket.create_connection(("127.0.0.1", urlsplit(redis_url).port)) as redis:
                threading.Thread(target=copy, args=(redis, self.request), daemon=True).start()
                copy(self.request, redis)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"redis://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def test_the_checker_fails_without_generations(bergway: Path, processes: Processes, redis_url: str) -> None:
    with swallowing_invalidations(redis_url) as url, three_replicas(bergway, processes, {"url": url}) as run:
        run.play(CALLS // 2)
        assert "load" in {read["kind"] for read in run.stale_reads()}

"""Measures loadTable through a gateway with every feature on, beside nginx and Apache's reference server."""

import argparse
import statistics
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import requests
from catalog_rig import (
    LARGE,
    SMALL,
    Load,
    configuration,
    cpu_seconds,
    metadata,
    peak_memory,
    run_nginx,
    run_origin,
    tokens,
    workspace,
    wrk,
)

from harness.gateway import Gateway
from harness.kit import run_reference_server
from harness.process import Process, Processes, listens
from harness.servers import run_redis

SMALL_TABLES = [f"t{number}" for number in range(1000)]
LARGE_TABLES = [f"large{number}" for number in range(20)]

# Name, warehouse, tables, rival and target.
CASES = {
    "small": ("20 KB, cached", "cached", SMALL_TABLES, "nginx `proxy_cache`", 0.35),
    "large": ("2 MB, cached", "cached", LARGE_TABLES * 5, "nginx `proxy_cache`", 0.8),
    "uncached": ("20 KB, `ttl: 0s`", "uncached", SMALL_TABLES, "nginx `proxy_pass`", 0.25),
    "reference": ("20 KB, cached", "cached", SMALL_TABLES, "Apache's reference server", 5),
}


@dataclass(frozen=True)
class Server:
    url: str
    process: Process


@dataclass(frozen=True)
class Figures:
    load: Load
    cpu_micros: float

    def __str__(self) -> str:
        return f"{self.load.rate:,.0f} | {self.load.p50:.1f} | {self.load.p99:.1f} | {self.cpu_micros:,.0f}"


def start_nginx(running: ExitStack, processes: Processes, origin: str) -> Server:
    """It logs each request, keeps connections to the origin open, and revalidates after 5 s as the gateway does."""
    http = f"""
        access_log access.log; proxy_cache_path cache keys_zone=tables:10m use_temp_path=off;
        upstream origin {{ server {origin.removeprefix("http://")}; keepalive 64; keepalive_requests 1000000; }}"""
    server = """
        proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffer_size 32k; proxy_buffers 8 32k;
        location /v1/uncached/ { proxy_pass http://origin; }
        location /v1/cached/ {
            proxy_pass http://origin; proxy_cache tables; proxy_cache_valid 200 5s; proxy_cache_revalidate on;
        }"""
    return Server(*running.enter_context(run_nginx(processes, server, http)))


def start_reference(running: ExitStack, processes: Processes) -> Server:
    """It gets the same tables, and the JVM's optimising compiler."""
    url = running.enter_context(run_reference_server(processes, jvm_flags=["-Xmx1g", "-XX:+UseParallelGC"]))
    server, folder = Server(url, processes.started[-1]), processes.folder("metadata")
    with requests.Session() as session:
        session.post(f"{url}/v1/namespaces", json={"namespace": ["db"]}).raise_for_status()
        for name in SMALL_TABLES:
            file = folder / f"00001-{name}.metadata.json"
            file.write_text(metadata(name, SMALL))
            table = {"name": name, "metadata-location": f"file:{file}"}
            session.post(f"{url}/v1/namespaces/db/register", json=table).raise_for_status()
    return server


def start_up(processes: Processes, binary: Path, gateway: Gateway) -> float:
    """Returns the milliseconds from starting a process with the gateway's configuration until it is ready."""
    began = time.monotonic()
    with processes.run([binary, "serve", "--config", gateway.config_file], processes.folder("start")) as process:
        while not listens(int(gateway.url.rpartition(":")[2])) and process.child.poll() is None:
            time.sleep(0.001)
        requests.get(f"{gateway.url}/health/ready", timeout=60).raise_for_status()
        return (time.monotonic() - began) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=15, help="length of each measurement")
    parser.add_argument("--short", action="store_const", dest="seconds", const=5, help="the same as --seconds 5")
    parser.add_argument("--tracing", action="store_true", help="trace every request, over OTLP to a loopback sink")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    sizes = dict.fromkeys(SMALL_TABLES, SMALL) | dict.fromkeys(LARGE_TABLES, LARGE)

    with workspace() as (processes, binary), ExitStack() as running:
        origin = running.enter_context(run_origin(processes, sizes))
        config = configuration(origin, running.enter_context(run_redis(processes)))
        nginx, gateway = start_nginx(running, processes, origin), Gateway(binary, processes)
        env = {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{origin}/v1/traces"} if options.tracing else {}

        def measure(server: Server, prefix: str, tables: list[str], warm_up: int = 2) -> Figures:
            paths = [f"{prefix}/namespaces/db/tables/{name}" for name in tables]
            while wrk(processes, server.url, paths, bearers, warm_up).requests < len(paths):
                warm_up += 1  # until every table has been loaded
            before = cpu_seconds(server.process.child.pid)
            load = wrk(processes, server.url, paths, bearers, options.seconds)
            return Figures(load, (cpu_seconds(server.process.child.pid) - before) / load.requests * 1e6)

        with gateway.serve(config, env):
            idle, bearers = peak_memory(gateway.process), tokens(gateway)
            sample = gateway.login("caller0", "cached").request("GET", "namespaces/db/tables/t0")
            assert "bergway.pii.ssn" in sample.text, sample.text[:1000]
            record = gateway.audit(operation="loadTable", status=200)[0]
            assert record["exposed"]["pii.ssn"] == "raw"
            assert bool(record.get("trace_id")) == options.tracing

            print("| loadTable | Server | Requests/s | p50 ms | p99 ms | CPU µs each | Ratio | Target |")
            print("|---|---|--:|--:|--:|--:|--:|--:|")
            for name, warehouse, tables, rival, target in (CASES[case] for case in options.only):
                ours = measure(Server(gateway.url, gateway.process), f"/v1/{warehouse}", tables)
                if rival.startswith("nginx"):
                    theirs = measure(nginx, f"/v1/{warehouse}", tables)
                else:
                    theirs = measure(start_reference(running, processes), "/v1", tables, warm_up=4 * options.seconds)
                print(f"| {name} | Bergway | {ours} | {ours.load.rate / theirs.load.rate:.2f} | {target} |")
                print(f"| | {rival} | {theirs} | | |", flush=True)
            peak = peak_memory(gateway.process)
        ready = statistics.median(start_up(processes, binary, gateway) for _ in range(5))
        print(
            f"\nStart-up takes {ready:.0f} ms. Memory is {idle:.0f} MiB after start-up, and {peak:.0f} MiB at its peak."
        )


if __name__ == "__main__":
    main()

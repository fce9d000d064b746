"""Fails if memory outgrows its bound with more tables than the cache holds, or if a soak with reloads leaks."""

import argparse
import itertools
import random
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import requests
from catalog_rig import MIB, SMALL, configuration, peak_memory, run_origin, tokens, workspace, wrk

from harness.gateway import Gateway
from harness.process import Processes
from harness.servers import run_redis

CACHE_MIB = 256
# What the soak watches, and how much each may grow. The collector's goal is twice the live heap.
ALLOWED_GROWTH = {"go_goroutines": 5, "process_open_fds": 5, "go_memstats_next_gc_bytes": 4 * MIB}


@contextmanager
def rig(processes: Processes, binary: Path, cache_mib: int) -> Iterator[tuple[Gateway, dict[str, Any]]]:
    with run_origin(processes, {"t0": SMALL}) as origin, run_redis(processes) as redis_url:
        config = configuration(origin, redis_url)
        config["cache"]["memory"] = f"{cache_mib}MiB"
        gateway = Gateway(binary, processes)
        with gateway.serve(config):
            yield gateway, config


def memory(processes: Processes, binary: Path) -> bool:
    bound = 2 * CACHE_MIB + 100
    with rig(processes, binary, CACHE_MIB) as (gateway, _):
        bearers = tokens(gateway)
        for tables in (10_000, 100_000):
            paths, loaded = [f"/v1/cached/namespaces/db/tables/t{i}" for i in range(tables)], 0
            while loaded < max(tables, 30_000):
                start = max(0, loaded - 64) % tables  # those in flight at the end of a run may not have been sent
                loaded += wrk(processes, gateway.url, paths[start:] + paths[:start], bearers, 5).requests
            evictions, peak = (
                gateway.metric('bergway_cache_events_total{event="eviction"}'),
                peak_memory(gateway.process),
            )
            print(f"{tables:,} tables, {loaded:,} loads, {evictions:,.0f} evictions: peak {peak:.0f} of {bound} MiB")
    return evictions > 0 and peak <= bound


def soak(processes: Processes, binary: Path, seconds: int) -> bool:
    """Loads, refusals and changes, with a reload after each round. Compares the second fifth with the last."""
    chance, samples = random.Random(1), []
    with rig(processes, binary, 4) as (gateway, config):
        config["upstreams"]["embedded"] = {"type": "local"}
        config["warehouses"]["scratch"] = {"upstream": "embedded"}
        config["policy"]["grants"].append({"to": ["client:caller0"], "resource": "scratch", "allow": "all"})
        gateway.reload(config)
        writer, bearers = gateway.login("caller0", "scratch"), tokens(gateway)
        writer.request("POST", "namespaces", json={"namespace": ["db"]}).raise_for_status()
        schema = {"type": "struct", "fields": [{"id": 1, "name": "email", "required": False, "type": "string"}]}
        commit = {"requirements": [], "updates": [{"action": "set-properties", "updates": {"owner": "etl"}}]}
        end = time.monotonic() + seconds
        for turn in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count()):
            with requests.Session() as session:
                for warehouse, status in [("cached", 200)] * 20 + [("uncached", 200)] * 4 + [("scratch", 403)]:
                    url = f"{gateway.url}/v1/{warehouse}/namespaces/db/tables/t{chance.randrange(300)}"
                    reply = session.get(url, headers={"Authorization": f"Bearer {chance.choice(bearers[1:])}"})
                    assert reply.status_code == status, reply.text
            tables = "namespaces/db/tables"
            writer.request("POST", tables, json={"name": f"t{turn}", "schema": schema}).raise_for_status()
            writer.request("POST", f"{tables}/t{turn}", json=commit).raise_for_status()
            writer.request("DELETE", f"{tables}/t{turn}").raise_for_status()
            config["policy"]["denies"][0]["name"] = f"confidential-{turn}"
            gateway.reload(config)
            time.sleep(1)
            samples.append({name: gateway.metric(name) for name in ALLOWED_GROWTH})
    fifth, steady = len(samples) // 5, True
    print(f"soak of {seconds} s, with {len(samples)} reloads:")
    for name, allowed in ALLOWED_GROWTH.items():
        early, late = (min(sample[name] for sample in part) for part in (samples[fifth : 2 * fifth], samples[-fifth:]))
        print(f"  {name}: {early:,.0f} early, {late:,.0f} late")
        steady = steady and 0 < late <= early + allowed
    return steady


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["memory", "soak"])
    parser.add_argument("--seconds", type=int, default=600, help="length of the soak")
    options = parser.parse_args()
    with workspace() as (processes, binary):
        if options.only != "soak" and not memory(processes, binary):
            sys.exit("memory is over its bound, or the cache held every table")
        if options.only != "memory" and not soak(processes, binary, options.seconds):
            sys.exit("the soak leaked")


if __name__ == "__main__":
    main()

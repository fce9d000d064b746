"""One small Trino, to which tests add catalogs."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import trino.dbapi

from harness.gateway import Login
from harness.process import Processes, tool
from harness.servers import S3
from harness.snippets import properties


@dataclass(frozen=True)
class TrinoCatalog:
    """A catalog in Trino. Queries name its tables as namespace.table."""

    port: int
    name: str

    def sql(self, query: str) -> list[tuple[Any, ...]]:
        connect: Any = trino.dbapi.connect
        with closing(connect(host="127.0.0.1", port=self.port, user="test", catalog=self.name, timezone="UTC")) as db:
            return [tuple(row) for row in db.cursor().execute(query).fetchall()]


class Trino:
    def __init__(self, port: int) -> None:
        self._system = TrinoCatalog(port, "system")
        self._numbers = itertools.count(1)

    def attach(self, login: Login, *, keys: S3, extra: Mapping[str, str] | None = None) -> TrinoCatalog:
        """Adds a catalog with the documented settings. This Trino takes no vended keys, so it needs its own."""
        return self.add_catalog({**properties("trino", login, keys), **(extra or {})})

    def add_catalog(self, settings: Mapping[str, str]) -> TrinoCatalog:
        """Adds any catalog, given the lines of its properties file."""
        name = f"lake{next(self._numbers)}"
        options = {key: value.replace("'", "''") for key, value in settings.items()}
        connector = options.pop("connector.name")
        listed = ", ".join(f"\"{key}\" = '{value}'" for key, value in options.items())
        self._system.sql(f"CREATE CATALOG {name} USING {connector} WITH ({listed})")
        return TrinoCatalog(self._system.port, name)


@contextmanager
def run_trino(processes: Processes) -> Iterator[Trino]:
    home = tool("trino/opt/trino-server")
    folder = processes.folder("trino")
    port = processes.port()
    # Loading every plugin would take most of the start.
    (folder / "plugin").mkdir()
    (folder / "plugin" / "iceberg").symlink_to(home / "plugin" / "iceberg")
    settings = {
        "node.environment": "test",
        "node.bind-ip": "127.0.0.1",
        "node.internal-address": "127.0.0.1",
        "http-server.http.port": port,
        "http-server.log.enabled": "false",
        "discovery.uri": f"http://127.0.0.1:{port}",
        "catalog.management": "dynamic",
        "catalog.store": "memory",
        "web-ui.enabled": "false",
        "task.concurrency": 1,
        "query.max-hash-partition-count": 1,
        "query.min-hash-partition-count": 1,
    }
    (folder / "config.properties").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    command = [
        *("java", "-Xmx2g", "-XX:TieredStopAtLevel=1", "-XX:ReservedCodeCacheSize=256m", "-XX:+UseSerialGC"),
        *("-Djdk.attach.allowAttachSelf=true", "-Duser.timezone=UTC", f"-Djava.io.tmpdir={folder}"),
        *("-Dconfig=config.properties", "-cp", str(home / "lib" / "*"), "io.trino.server.TrinoServer"),
    ]
    with processes.run(command, folder) as process:
        process.wait_until(lambda: "SERVER STARTED" in process.output())
        yield Trino(port)

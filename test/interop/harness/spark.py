"""One small Spark with Iceberg Java, to which tests add catalogs."""

import itertools
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from harness.gateway import Login
from harness.process import tool
from harness.servers import S3
from harness.snippets import properties

# Queries here take a few rows each, so compiling, shuffling and re-planning cost more than they save.
_JVM_OPTIONS = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:ReservedCodeCacheSize=256m -Xms1g -Duser.timezone=UTC"
_SETTINGS = {
    "spark.master": "local[2]",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.memory": "2g",
    "spark.log.level": "WARN",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.default.parallelism": "1",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.artifact.isolation.enabled": "false",
    "spark.sql.catalogImplementation": "in-memory",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.shuffle.partitions": "1",
}
_DOCUMENTED_CATALOG = "spark.sql.catalog.lake"


@dataclass(frozen=True)
class SparkCatalog:
    """A catalog in Spark. Queries name its tables as namespace.table."""

    session: SparkSession
    name: str

    def frame(self, query: str) -> DataFrame:
        self.session.catalog.setCurrentCatalog(self.name)
        return self.session.sql(query)

    def sql(self, query: str) -> list[tuple[Any, ...]]:
        return [tuple(row) for row in self.frame(query).collect()]


class Spark:
    def __init__(self, session: SparkSession) -> None:
        self.session = session
        self._numbers = itertools.count(1)

    def attach(
        self, login: Login, *, keys: S3 | None = None, signing: bool = False, extra: Mapping[str, str] | None = None
    ) -> SparkCatalog:
        """Adds a catalog with the documented settings. It has storage keys of its own only if keys is given."""
        names = ["spark", *(["spark-keys"] if keys else []), *(["spark-signing"] if signing else [])]
        settings: dict[str, str] = {}
        for name in names:
            settings |= properties(name, login, keys)
        prefix = _DOCUMENTED_CATALOG + "."
        options = {key.removeprefix(prefix): value for key, value in settings.items() if key.startswith(prefix)}
        return self.add_catalog({**options, **(extra or {})})

    def add_catalog(self, options: Mapping[str, str]) -> SparkCatalog:
        """Adds any Iceberg catalog. Spark keeps a catalog for good, so each gets a new name."""
        name = f"lake{next(self._numbers)}"
        self.session.conf.set(f"spark.sql.catalog.{name}", properties("spark")[_DOCUMENTED_CATALOG])
        for key, value in options.items():
            self.session.conf.set(f"spark.sql.catalog.{name}.{key}", value)
        return SparkCatalog(self.session, name)


@contextmanager
def run_spark(folder: Path) -> Iterator[Spark]:
    """Starts Spark. Its JVM ends with this process."""
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", SPARK_LOCAL_HOSTNAME="localhost", PYSPARK_PYTHON=sys.executable)
    settings: dict[str, Any] = {
        **_SETTINGS,
        **{key: value for key, value in properties("spark").items() if not key.startswith(_DOCUMENTED_CATALOG)},
        "spark.driver.extraClassPath": str(tool("iceberg-java") / "*"),
        "spark.driver.extraJavaOptions": f"{_JVM_OPTIONS} -Djava.io.tmpdir={folder}",
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
    }
    session = SparkSession.builder.config(map=settings).getOrCreate()
    try:
        yield Spark(session)
    finally:
        session.stop()

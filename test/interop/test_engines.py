"""Spark, PyIceberg, DuckDB and Trino share tables through a gateway whose upstream is another REST catalog."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from harness.clients import open_duckdb, open_pyiceberg
from harness.gateway import local_warehouse

COLUMNS = "id, item, price, day, paid_at"
TEA = (1, "tea", Decimal("2.50"), date(2024, 2, 29), datetime(2024, 2, 29, 12, 30, tzinfo=UTC))
JAM = (2, "jam", Decimal("4.00"), date(2024, 3, 1), datetime(2024, 3, 1, 8, 0, tzinfo=UTC))
CREPE = (3, "crêpe", None, date(1969, 12, 31), datetime(1969, 12, 31, 23, 59, tzinfo=UTC))
RYE = (4, "rye", Decimal("-0.01"), date(2025, 1, 1), datetime(2025, 1, 1, 0, 0, tzinfo=UTC))


def values(*rows):
    """The rows as SQL that all three SQL engines read."""
    return "VALUES " + ", ".join(
        f"({id}, '{item}', {'NULL' if price is None else price}, DATE '{day}', TIMESTAMP '{paid_at:%F %T}')"
        for id, item, price, day, paid_at in rows
    )


@pytest.fixture(scope="module")
def login(start_gateway, minio):
    config = local_warehouse(minio)
    behind = start_gateway(config).login("engineer", "sales")
    auth = {"type": "oauth2", "client_id": behind.client_id, "client_secret": behind.secret}
    upstream = {"type": "rest", "uri": behind.url, "auth": auth}
    warehouse = {**config["warehouses"]["sales"], "upstream": "remote", "catalog": "sales"}
    gateway = start_gateway({**config, "upstreams": {"remote": upstream}, "warehouses": {"sales": warehouse}})
    return gateway.login("engineer", "sales")


@pytest.fixture(scope="module")
def lake(login, spark):
    lake = spark.attach(login, extra={"cache-enabled": "false"})
    lake.sql("CREATE NAMESPACE shop")
    return lake


@pytest.fixture
def orders(lake, request):
    """A table in which Spark has written three rows, and deleted JAM with a delete file."""
    table = f"shop.{request.node.name}"
    lake.sql(f"""
        CREATE TABLE {table} (id BIGINT, item STRING, price DECIMAL(9, 2), day DATE, paid_at TIMESTAMP)
        TBLPROPERTIES ('write.delete.mode' = 'merge-on-read', 'write.update.mode' = 'merge-on-read')
    """)
    lake.sql(f"INSERT INTO {table} {values(TEA, JAM, CREPE)}")
    lake.sql(f"DELETE FROM {table} WHERE id = 2")
    return table


def read_by_spark(lake, table):
    rows = lake.sql(f"SELECT {COLUMNS} FROM {table} ORDER BY id")
    return [(*row[:-1], row[-1].astimezone(UTC)) for row in rows]


def test_pyiceberg_shares_a_table_with_spark(login, lake, orders):
    table = open_pyiceberg(login).load_table(orders)
    rows = table.scan().to_arrow().sort_by("id")
    assert [tuple(row.values()) for row in rows.to_pylist()] == [TEA, CREPE]

    table.append(pa.Table.from_pylist([dict(zip(rows.column_names, RYE, strict=True))], table.schema().as_arrow()))
    assert read_by_spark(lake, orders) == [TEA, CREPE, RYE]


def test_duckdb_shares_a_table_with_spark(login, lake, orders):
    with open_duckdb(login) as duckdb:
        assert duckdb.sql(f"SELECT {COLUMNS} FROM lake.{orders} ORDER BY id").fetchall() == [TEA, CREPE]
        duckdb.execute(f"INSERT INTO lake.{orders} {values(RYE)}")
        duckdb.execute(f"DELETE FROM lake.{orders} WHERE id = 1")
    assert read_by_spark(lake, orders) == [CREPE, RYE]


def test_duckdb_creates_and_drops_a_table(login, lake):
    with open_duckdb(login) as duckdb:
        duckdb.execute("CREATE SCHEMA lake.pond")
        duckdb.execute("CREATE TABLE lake.pond.ducks AS SELECT 1 AS id, 'mallard' AS kind")
        assert lake.sql("SELECT * FROM pond.ducks") == [(1, "mallard")]
        duckdb.execute("DROP TABLE lake.pond.ducks")
    assert lake.sql("SHOW TABLES IN pond") == []


@pytest.fixture(scope="module")
def trino_lake(login, trino, minio):
    return trino.attach(login, keys=minio)


def test_trino_shares_a_table_with_spark(trino_lake, lake, orders):
    assert trino_lake.sql(f"SELECT {COLUMNS} FROM {orders} ORDER BY id") == [TEA, CREPE]
    trino_lake.sql(f"INSERT INTO {orders} {values(RYE)}")
    trino_lake.sql(f"DELETE FROM {orders} WHERE id = 1")
    assert read_by_spark(lake, orders) == [CREPE, RYE]


def test_trino_creates_and_drops_a_table(trino_lake, lake):
    trino_lake.sql("CREATE SCHEMA warren")
    trino_lake.sql("CREATE TABLE warren.rabbits AS SELECT 1 AS id, VARCHAR 'lop' AS kind")
    assert trino_lake.sql("SHOW TABLES FROM warren") == [("rabbits",)]
    assert lake.sql("SELECT * FROM warren.rabbits") == [(1, "lop")]
    trino_lake.sql("DROP TABLE warren.rabbits")
    assert lake.sql("SHOW TABLES IN warren") == []

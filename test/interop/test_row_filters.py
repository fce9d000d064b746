"""Row filters keep the rows that DuckDB keeps for the same SQL.

Each filter binds two callers. One reads the masked table with PyIceberg. The other is a trusted engine, whose
`read-restrictions` are evaluated here, under two readings that differ on null, NaN and minus zero.
"""

import math
import operator
import random
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any

import duckdb
import pyarrow as pa
import pytest

from conftest import StartGateway
from harness.clients import new_duckdb, open_pyiceberg
from harness.gateway import Gateway, client
from harness.servers import S3

SEED = 6
ROWS = 400
COMPOUNDS = 120
NAN, INF = math.nan, math.inf
COMPARISONS = ["=", "<>", "<", "<=", ">", ">="]


@dataclass
class Column:
    type: pa.DataType
    values: list[Any]
    literals: list[str]
    # Reads a literal of the protocol.
    read: Callable[[Any], Any] = lambda value: value


def instants(*texts: str) -> list[datetime]:
    return [datetime.fromisoformat(text) for text in texts]


FLOATS = [NAN, INF, -INF, 0.0, -0.0, 0.1, -0.1, 1.5, 16777216.0, 3.4028234663852886e38, 1e-45]
FLOAT_LITERALS = "0 -0.0 0.1 1e-1 -0.1 1.5 15e-1 16777217 1e39 -1e39 1e-60 'NaN' 'Infinity' '-inf' '0.1'"
INSTANTS = instants(
    "1969-12-31T23:59:59.999999", "1970-01-01", "2024-02-29", "2024-02-29T18:30", "2024-03-01T00:00:00.000001"
)
INSTANT_LITERALS = [
    "DATE '2024-02-29'",
    "'1970-01-01'",
    "TIMESTAMP '1969-12-31 23:59:59.999999'",
    "TIMESTAMP '2024-02-29 18:30:00'",
    "TIMESTAMP '2024-03-01 00:00:00.0000019'",
    "TIMESTAMPTZ '2024-03-01 00:00:00+05:30'",
    "TIMESTAMP WITH TIME ZONE '2024-02-28 16:00:00-08'",
    "DATE '0001-01-01'",
    "DATE '9999-12-31'",
]
# Code points and UTF-16 put the last two in different orders.
TEXTS = [
    "",
    "a",
    "A",
    "a ",
    "a%",
    "a_b",
    "it's",
    "x' OR 1=1",
    "é",
    "e\u0301",
    "Éa",
    "ß",
    "日本",
    "日本語",
    "\ufb01",
    "😀",
]


def quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


COLUMNS = {
    "i": Column(
        pa.int32(),
        [-(2**31), -3, -2, 0, 2, 3, 2**31 - 1],
        "0 2 2.0 2.5 -2.5 25e-1 '3' 2147483647 2147483648 -2147483648 -2147483649 -2147483648.5".split(),  # noqa: SIM905
    ),
    "l": Column(
        pa.int64(),
        [-(2**63), 0, 2**53, 2**53 + 1, 2**63 - 1],
        [str(n) for n in (0.5, 2**53, 2**53 + 1, 2**63 - 1, 2**63, -(2**63), -(2**63) - 1)],
    ),
    "f": Column(pa.float32(), FLOATS, FLOAT_LITERALS.split()),
    "d": Column(pa.float64(), [*FLOATS, 1.7976931348623157e308], FLOAT_LITERALS.split()),
    "price": Column(
        pa.decimal128(5, 2),
        [Decimal(text) for text in ("-999.99", "-0.01", "0.00", "1.00", "1.01", "999.99")],
        ["0", "1", "1.005", "1.010", "-0.005", "'1.01'", "999.99", "999.995", "1000", "-1000", "101e-2"],
        Decimal,
    ),
    "wide": Column(
        pa.decimal128(30, 6),
        [Decimal(text) for text in ("-12345678901234567890.000001", "0.000000", "12345678901234567890.000001")],
        ["12345678901234567890.000001", "-12345678901234567890.0000005", "12345678901234567890"],
        Decimal,
    ),
    "born": Column(pa.date32(), [at.date() for at in INSTANTS], INSTANT_LITERALS, date.fromisoformat),
    "noted": Column(pa.timestamp("us"), INSTANTS, [*INSTANT_LITERALS, "'2024-02-29T18:30'"], datetime.fromisoformat),
    "seen": Column(
        pa.timestamp("us", "UTC"),
        [at.replace(tzinfo=UTC) for at in INSTANTS],
        [*INSTANT_LITERALS, "'2024-03-01 00:00:00+05:30'", "'2024-02-29T18:30:00Z'"],
        datetime.fromisoformat,
    ),
    "opens": Column(
        pa.time64("us"),
        [time(0), time(9, 30), time(23, 59, 59, 999999)],
        ["TIME '09:30:00'", "'00:00'", "TIME '23:59:59.999999'"],
        time.fromisoformat,
    ),
    "s": Column(pa.string(), TEXTS, [quoted(text) for text in TEXTS]),
    "b": Column(pa.bool_(), [True, False], ["TRUE", "false", "'true'"]),
}
ATTRIBUTES = {"names": ["é", "x' OR 1=1", "a%"], "name": ["x' OR 1=1"], "prefix": ["a%"], "level": ["2"]}
OTHER_TESTS = [
    *(f"s {no}LIKE {pattern}" for no in ("", "NOT ") for pattern in ("'a%'", "'%'", "'é%'", "'e%'", "'日%'", "'a'")),
    *(f"{name} IS {no}NULL" for no in ("", "NOT ") for name in ("s", "d")),
    *("s LIKE 'a!_%' ESCAPE '!'", "isnan(f)", "isnan(d)", "b", "i IN (2, NULL)", "i NOT IN (2, NULL)", "s = NULL"),
    *("s IN :names", "s NOT IN :names", "s = :name", "starts_with(s, :prefix)", "i <= :level", "'é' IN :names"),
]


def simple_filters() -> list[str]:
    comparisons = [f"{name} {op} {v}" for name, c in COLUMNS.items() for v in c.literals for op in COMPARISONS]
    return [*comparisons, *OTHER_TESTS, *(f"NOT ({test})" for test in OTHER_TESTS)]


def compound(rng: random.Random, depth: int) -> str:
    no = rng.choice(["", "", "NOT "])
    if depth > 0:
        parts = [compound(rng, rng.randrange(depth)) for _ in range(rng.randint(2, 3))]
        return f"{no}({parts[0]}{''.join(rng.choice([' AND ', ' OR ']) + part for part in parts[1:])})"
    name, column = rng.choice(list(COLUMNS.items()))
    # SQL gives a whole list one type, so a list that mixed notations would test DuckDB's casts.
    a = rng.choice(column.literals)
    b = rng.choice([v for v in column.literals if notation(v) == notation(a)])
    return rng.choice(
        [
            f"{no}{name} {rng.choice(COMPARISONS)} {a}",
            f"{no}{a} {rng.choice(COMPARISONS)} {name}",
            f"{name} {no}IN ({a}, {b})",
            f"{name} {no}BETWEEN {a} AND {b}",
            no + rng.choice(OTHER_TESTS),
        ]
    )


def notation(literal: str) -> tuple[bool, bool]:
    return literal.startswith("'"), bool(re.fullmatch(r"-?\d+e-?\d+", literal))


def for_duckdb(where: str) -> str:
    """Writes out the attributes, which DuckDB does not have."""
    where = where.replace(":names", f"({', '.join(map(quoted, ATTRIBUTES['names']))})")
    return re.sub(r":(name|prefix|level)\b", lambda match: quoted(ATTRIBUTES[match[1]][0]), where)


def holds(predicate: Any, row: dict[int, Any], columns: dict[int, Column], total_order: bool) -> bool:
    """Evaluates the protocol's Predicate.

    With total_order, null sorts first, NaN last, and minus zero below zero. Without, null and NaN compare with nothing.
    """
    if isinstance(predicate, bool):
        return predicate
    kind = predicate["type"]
    if kind in ("and", "or"):
        sides = (holds(predicate[side], row, columns, total_order) for side in ("left", "right"))
        return all(sides) if kind == "and" else any(sides)
    reference = predicate.get("child") or predicate["left"]
    value, read = row[reference["id"]], columns[reference["id"]].read
    negated, test = kind.startswith("not-"), kind.removeprefix("not-").removeprefix("is-")
    if test in ("null", "nan"):
        return negated != (value is None if test == "null" else value != value)
    literals = [read(v) for v in (predicate["values"] if test == "in" else [predicate["right"]["value"]])]
    if test == "starts-with":
        return negated != (value is not None and value.startswith(literals[0]))
    compare = {"lt": operator.lt, "lt-eq": operator.le, "gt": operator.gt, "gt-eq": operator.ge}.get(test, operator.eq)
    if total_order:
        return negated != any(compare(rank(value), rank(literal)) for literal in literals)
    return negated != (value is not None and any(compare(value, literal) for literal in literals))


def rank(value: Any) -> tuple[Any, ...]:
    if value is None:
        return (0,)
    if isinstance(value, float):
        return (2,) if math.isnan(value) else (1, value, math.copysign(1, value))
    return (1, value)


@dataclass
class Lake:
    gateway: Gateway
    rows: pa.Table
    database: duckdb.DuckDBPyConnection
    filters: list[str]

    def expected(self, where: str) -> list[int]:
        query = f"SELECT id FROM t WHERE {for_duckdb(where)} ORDER BY id"
        return [row[0] for row in self.database.execute(query).fetchall()]


@pytest.fixture(scope="module")
def lake(start_gateway: StartGateway, minio: S3) -> Lake:
    rng = random.Random(SEED)
    arrays = {name: pa.array(rng.choices([*c.values, None], k=ROWS), c.type) for name, c in COLUMNS.items()}
    rows = pa.table({"id": pa.array(range(ROWS), pa.int32()), **arrays})
    filters = [compound(rng, rng.randint(0, 3)) for _ in range(COMPOUNDS)] + simple_filters()
    readers = [f"{kind}{n}" for n in range(len(filters)) for kind in ("masked", "trusted")]
    storage = {"roots": [f"s3://{minio.new_bucket()}/"], "properties": minio.properties}
    gateway = start_gateway(
        {
            "upstreams": {"here": {"type": "local"}},
            "warehouses": {"lab": {"upstream": "here", "storage": storage}},
            "auth": {
                "clients": [client("writer"), *(client(name, **ATTRIBUTES) for name in readers)],
                "engines": [{"name": name, "client": name, "enforces_restrictions": True} for name in readers[1::2]],
            },
            "policy": {
                "grants": [
                    {"to": "client:writer", "resource": "lab", "allow": "all"},
                    {"to": "everyone", "resource": "lab", "allow": "read"},
                ],
                "row_filters": [
                    # The second condition keeps a filter that is always true from lifting the restrictions.
                    {"to": [f"client:masked{n}", f"client:trusted{n}"], "where": f"({where}) AND id >= 0"}
                    for n, where in enumerate(filters)
                ],
            },
        }
    )
    catalog = open_pyiceberg(gateway.login("writer", "lab"), keys=minio)
    catalog.create_namespace("db")
    catalog.create_table("db.t", rows.schema).append(rows)
    database = new_duckdb()
    database.from_arrow(rows).create("t")
    return Lake(gateway, rows, database, filters)


def test_read_restrictions_keep_the_rows_that_duckdb_keeps(lake: Lake) -> None:
    wrong, sizes, rows = [], set(), lake.rows.to_pylist()
    for n, where in enumerate(lake.filters):
        reply = lake.gateway.login(f"trusted{n}", "lab").request("GET", "namespaces/db/tables/t")
        assert reply.status_code == 200, f"{where}: {reply.text}"
        loaded = reply.json()
        ids = {field["name"]: field["id"] for field in loaded["metadata"]["schemas"][-1]["fields"]}
        columns = {ids["id"]: Column(pa.int32(), [], []), **{ids[name]: c for name, c in COLUMNS.items()}}
        by_id = [{ids[name]: value for name, value in row.items()} for row in rows]
        predicate, expected = loaded["read-restrictions"]["required-row-filter"], lake.expected(where)
        sizes.add(len(expected))
        for total_order in (False, True):
            if [i for i, row in enumerate(by_id) if holds(predicate, row, columns, total_order)] != expected:
                wrong.append(f"{where} (total order: {total_order})")
    assert wrong == []
    assert len(sizes) > 100, "the filters are too much alike"


def test_masked_tables_keep_the_rows_that_duckdb_keeps(lake: Lake) -> None:
    simple = random.Random(SEED).sample(range(COMPOUNDS, len(lake.filters)), 120)
    wrong = []
    for n in [*range(COMPOUNDS), *simple]:
        table = open_pyiceberg(lake.gateway.login(f"masked{n}", "lab")).load_table("db.t")
        assert table.metadata_location.startswith("s3://bergway-masked/")
        if sorted(table.scan(selected_fields=("id",)).to_arrow()["id"].to_pylist()) != lake.expected(lake.filters[n]):
            wrong.append(lake.filters[n])
    assert wrong == []

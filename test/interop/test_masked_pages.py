"""Stock engines decode every kind of page that a rewrite writes.

The table is long enough for a chunk to have several pages, and for its dictionary to overflow.
"""

import hashlib
import json
import uuid
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pytest

from conftest import StartGateway
from harness.clients import open_duckdb, open_pyiceberg
from harness.gateway import Gateway, client, local_warehouse
from harness.servers import S3

ROWS = 48_000
PAIR = pa.struct([("label", pa.string()), ("size", pa.int32())])


def digest(text: str | None) -> str | None:
    return text and hashlib.sha256(text.encode()).hexdigest()


def token(n: int) -> str | None:
    return None if n % 11 == 0 else f"token {n}"


# For each column: its type, its mask, and a function from the row's number to the raw value and to the masked one.
COLUMNS: dict[str, tuple[pa.DataType, str | None, Any, Any]] = {
    "id": (pa.int64(), None, lambda n: n, None),
    "flag": (pa.bool_(), None, lambda n: None if n % 7 == 0 else n % 3 == 0, None),
    "wide": (pa.decimal128(30, 2), None, lambda n: Decimal(n % 500 - 250) / 4, None),
    "ratio": (pa.float64(), None, lambda n: n / 8, None),
    "rare": (pa.string(), None, lambda n: "last" if n == ROWS - 1 else None, None),
    "token": (pa.string(), "sha-256-global", token, lambda n: digest(token(n))),
    "blob": (pa.binary(), "sha-256-global", lambda n: b"%d" % n, lambda n: hashlib.sha256(b"%d" % n).digest()),
    "tokens": (
        pa.list_(pa.string()),
        None,
        lambda n: [token(n + i) for i in range(n % 3)],
        lambda n: [digest(token(n + i)) for i in range(n % 3)],
    ),
    "card": (pa.string(), "show-last-4", lambda n: f"{n:08}", lambda n: f"nnnn{n % 10000:04}"),
    "gone": (pa.string(), "replace-with-null", token, lambda _: None),
    "gone_pair": (PAIR, "replace-with-null", lambda n: {"label": token(n), "size": n}, lambda _: None),
    "gone_list": (pa.list_(pa.int32()), "replace-with-null", lambda n: [n], lambda _: None),
    "pair": (PAIR, "mask-to-fixed-value", lambda _: None, lambda _: {"label": "XXXXXXXX", "size": 0}),
    "numbers": (pa.list_(pa.int32()), "mask-to-fixed-value", lambda n: [n], lambda _: []),
    "lookup": (pa.map_(pa.string(), pa.int32()), "mask-to-fixed-value", lambda n: {"a": n}, lambda _: {}),
    "price": (pa.decimal128(9, 2), "mask-to-fixed-value", Decimal, lambda _: Decimal(0)),
    "total": (pa.decimal128(30, 2), "mask-to-fixed-value", Decimal, lambda _: Decimal(0)),
    "empty": (pa.binary(), "mask-to-fixed-value", lambda n: b"%d" % n, lambda _: b""),
    "uid": (pa.uuid(), "mask-to-fixed-value", lambda n: uuid.UUID(int=n).bytes, lambda _: str(uuid.UUID(int=0))),
}
KEPT = {"masks": range(ROWS), "rows": [n for n in range(ROWS) if n % 7 == 0 or n % 3 != 0]}


@pytest.fixture(scope="module")
def gateway(start_gateway: StartGateway, minio: S3) -> Gateway:
    config, analysts = local_warehouse(minio), ["group:analysts"]
    masks = {name: column[1] for name, column in COLUMNS.items() if column[1]} | {"tokens.element": "sha-256-global"}
    config["auth"]["clients"] += [client(caller, "analysts") for caller in KEPT]
    config["labels"] = {"rules": [{"column": name, "classify": f"c{i}"} for i, name in enumerate(masks)]}
    config["policy"] |= {
        "masks": [{"classification": f"c{i}", "action": a, "to": analysts} for i, a in enumerate(masks.values())],
        "row_filters": [{"resource": "sales", "where": "flag IS NULL OR flag = false", "to": ["client:rows"]}],
    }
    gateway = start_gateway(config)
    rows = pa.table({name: pa.array(map(raw, range(ROWS)), kind) for name, (kind, _, raw, _) in COLUMNS.items()})
    catalog = open_pyiceberg(gateway.login("engineer", "sales"))
    catalog.create_namespace("db")
    catalog.create_table("db.pages", rows.schema).append(rows)
    return gateway


def read(engine: str, gateway: Gateway, caller: str, request: pytest.FixtureRequest) -> list[tuple[Any, ...]]:
    login = gateway.login(caller, "sales")
    if engine == "pyiceberg":
        rows = open_pyiceberg(login).load_table("db.pages").scan().to_arrow()
        return [tuple(row.values()) for row in rows.to_pylist(maps_as_pydicts="strict")]
    if engine == "duckdb":
        return open_duckdb(login).sql("SELECT * FROM lake.db.pages").fetchall()
    if engine == "spark":
        catalog = request.getfixturevalue("spark").attach(login)
        # Spark has a second, vectorized reader, for queries without nested columns.
        flat = [name for name, column in COLUMNS.items() if not pa.types.is_nested(column[0])]
        rows = catalog.sql("SELECT * FROM db.pages")
        places = [list(COLUMNS).index(name) for name in flat]
        assert catalog.sql(f"SELECT {', '.join(flat)} FROM db.pages") == [tuple(r[i] for i in places) for r in rows]
        return rows
    printed = json.loads(gateway.command("masked", "keys", caller, "--json"))
    keys = S3(printed["s3.endpoint"], printed["s3.access-key-id"], printed["s3.secret-access-key"])
    return request.getfixturevalue("trino").attach(login, keys=keys).sql("SELECT * FROM db.pages")


def plain(value: Any) -> Any:
    """Gives the engines' Python values one form."""
    if isinstance(value, tuple):
        return dict(zip(PAIR.names, value, strict=True))
    return str(value) if isinstance(value, uuid.UUID) else value


@pytest.mark.parametrize("caller", KEPT)
@pytest.mark.parametrize("engine", ["pyiceberg", "duckdb", "spark", "trino"])
def test_engine_decodes_every_page(engine: str, caller: str, gateway: Gateway, request: pytest.FixtureRequest) -> None:
    rows = sorted(read(engine, gateway, caller, request), key=lambda row: row[0])
    for n, row in zip(KEPT[caller], rows, strict=True):
        assert [plain(value) for value in row] == [(masked or raw)(n) for _, _, raw, masked in COLUMNS.values()]

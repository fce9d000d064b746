"""The engines that run inside the test's process: PyIceberg and DuckDB."""

from collections.abc import Mapping
from importlib.resources import files

import duckdb
import yaml
from pyiceberg.catalog.rest import RestCatalog

from harness.gateway import Login
from harness.servers import S3
from harness.snippets import snippet


def open_pyiceberg(
    login: Login, *, keys: S3 | None = None, signing: bool = False, extra: Mapping[str, str] | None = None
) -> RestCatalog:
    """Opens a catalog with the documented settings. It has storage keys of its own only if keys is given."""
    names = ["pyiceberg", *(["pyiceberg-keys"] if keys else []), *(["pyiceberg-signing"] if signing else [])]
    settings: dict[str, str] = {}
    for name in names:
        settings |= yaml.safe_load(snippet(name, login, keys))["catalog"]["lake"]
    if signing:
        exec(snippet("pyiceberg-signing-fix"), {})
    return RestCatalog("lake", **{**settings, **(extra or {})})


def new_duckdb() -> duckdb.DuckDBPyConnection:
    """Returns a database in memory with the Iceberg extension, which downloads nothing and stores no secret."""
    database = duckdb.connect(config={"autoinstall_known_extensions": False, "allow_persistent_secrets": False})
    for name in ("avro", "httpfs", "iceberg"):
        folder = files(f"duckdb_extension_{name}") / "extensions" / f"v{duckdb.__version__}"
        database.load_extension(str(folder / f"{name}.duckdb_extension"))
    database.execute("SET TimeZone = 'UTC'")
    return database


def open_duckdb(login: Login) -> duckdb.DuckDBPyConnection:
    """Returns a new database in which the warehouse is attached as `lake`, with the documented settings."""
    database = new_duckdb()
    database.execute(snippet("duckdb", login))
    return database

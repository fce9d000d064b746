"""What people do with Spark and Iceberg Java, through the gateway, on MinIO with vended credentials."""

import pytest
from pyspark.errors import AnalysisException

from harness.gateway import local_warehouse


@pytest.fixture(scope="module")
def gateway(start_gateway, minio):
    return start_gateway(local_warehouse(minio))


@pytest.fixture(scope="module")
def lake(gateway, spark):
    # Without Spark's own table cache, every statement has to get its answer from the gateway.
    lake = spark.attach(gateway.login("engineer", "sales"), extra={"cache-enabled": "false"})
    lake.sql("CREATE NAMESPACE shop")
    return lake


def create(lake, table, rows, clauses=""):
    lake.sql(f"CREATE TABLE {table} {clauses} AS SELECT * FROM VALUES {rows} AS rows (id, item)")


def ids(lake, source):
    return sorted(id for (id,) in lake.sql(f"SELECT id FROM {source}"))


def snapshots(lake, table):
    return [id for (id,) in lake.sql(f"SELECT snapshot_id FROM {table}.snapshots ORDER BY committed_at")]


def exists(minio, location):
    bucket, _, key = location.removeprefix("s3://").partition("/")
    return minio.client().list_objects_v2(Bucket=bucket, Prefix=key)["KeyCount"] > 0


@pytest.fixture(scope="module")
def history(lake):
    """The snapshots of shop.history, which add the ids 1, 2 and 3 in turn."""
    create(lake, "shop.history", "(1, 'tea')")
    lake.sql("INSERT INTO shop.history VALUES (2, 'jam')")
    lake.sql("INSERT INTO shop.history VALUES (3, 'oil')")
    return snapshots(lake, "shop.history")


def test_create_and_replace_as_select(lake):
    create(lake, "shop.ctas", "(1, 'tea'), (2, 'jam')", "PARTITIONED BY (item)")
    assert lake.sql("SELECT * FROM shop.ctas ORDER BY id") == [(1, "tea"), (2, "jam")]

    lake.sql("CREATE OR REPLACE TABLE shop.ctas AS SELECT 7 AS id, 1.5D AS price")
    assert lake.sql("SELECT * FROM shop.ctas") == [(7, 1.5)]


def test_merge(lake):
    create(lake, "shop.stock", "(1, 'tea'), (2, 'jam'), (3, 'oil')")
    lake.sql("""
        MERGE INTO shop.stock AS stock
        USING (SELECT * FROM VALUES (1, 'green tea'), (2, NULL), (4, 'rye') AS rows (id, item)) AS news
        ON stock.id = news.id
        WHEN MATCHED AND news.item IS NULL THEN DELETE
        WHEN MATCHED THEN UPDATE SET item = news.item
        WHEN NOT MATCHED THEN INSERT *
    """)
    assert lake.sql("SELECT * FROM shop.stock ORDER BY id") == [(1, "green tea"), (3, "oil"), (4, "rye")]


@pytest.mark.parametrize(("version", "delete_format"), [(2, "PARQUET"), (3, "PUFFIN")])
def test_merge_on_read_delete(lake, version, delete_format):
    table = f"shop.deletes_v{version}"
    properties = f"TBLPROPERTIES ('format-version' = '{version}', 'write.delete.mode' = 'merge-on-read')"
    create(lake, table, "(1, 'tea'), (2, 'jam'), (3, 'oil')", properties)
    lake.sql(f"DELETE FROM {table} WHERE id = 2")
    assert ids(lake, table) == [1, 3]
    assert lake.sql(f"SELECT file_format, record_count FROM {table}.delete_files") == [(delete_format, 1)]


def test_schema_evolution(lake):
    lake.sql("CREATE TABLE shop.evolving (id INT, item STRING, note STRING, size STRUCT<width: INT>)")
    lake.sql("INSERT INTO shop.evolving VALUES (1, 'tea', 'gone', struct(10))")
    for change in (
        "ALTER COLUMN id TYPE BIGINT",
        "RENAME COLUMN item TO product",
        "DROP COLUMN note",
        "ADD COLUMNS (note STRING, size.height INT)",
    ):
        lake.sql(f"ALTER TABLE shop.evolving {change}")
    lake.sql("INSERT INTO shop.evolving VALUES (5000000000, 'jam', struct(20, 30), 'new')")
    assert lake.sql("SELECT id, product, size.width, size.height, note FROM shop.evolving ORDER BY id") == [
        (1, "tea", 10, None, None),
        (5_000_000_000, "jam", 20, 30, "new"),
    ]


def test_partition_evolution(lake):
    create(lake, "shop.parts", "(1, 'tea')", "PARTITIONED BY (item)")
    lake.sql("ALTER TABLE shop.parts REPLACE PARTITION FIELD item WITH truncate(10, id) AS tens")
    lake.sql("INSERT INTO shop.parts VALUES (25, 'tea')")
    assert ids(lake, "shop.parts WHERE item = 'tea'") == [1, 25]
    assert lake.sql("SELECT spec_id, partition.item, partition.tens FROM shop.parts.files ORDER BY spec_id") == [
        (0, "tea", None),
        (1, None, 20),
    ]


def test_time_travel_by_id(lake, history):
    assert ids(lake, f"shop.history VERSION AS OF {history[0]}") == [1]
    assert ids(lake, f"shop.history.snapshot_id_{history[1]}") == [1, 2]


def test_time_travel_by_time(lake, history):
    [(time,)] = lake.sql(f"SELECT made_current_at FROM shop.history.history WHERE snapshot_id = {history[1]}")
    assert ids(lake, f"shop.history TIMESTAMP AS OF '{time}'") == [1, 2]


def test_incremental_read(lake, history):
    span = f"WITH (`start-snapshot-id` = '{history[0]}', `end-snapshot-id` = '{history[2]}')"
    assert ids(lake, f"shop.history {span}") == [2, 3]
    assert lake.sql(f"SELECT id, _change_type FROM shop.history.changes {span} ORDER BY id") == [
        (2, "INSERT"),
        (3, "INSERT"),
    ]


@pytest.mark.usefixtures("history")
def test_metadata_tables(lake):
    rows = {
        "history": 3,
        "snapshots": 3,
        "metadata_log_entries": 3,
        "refs": 1,
        "manifests": 3,
        "all_manifests": 1 + 2 + 3,
        "entries": 3,
        "files": 3,
        "all_data_files": 3,
        "delete_files": 0,
        "partitions": 1,
    }
    assert {name: len(lake.sql(f"SELECT 1 FROM shop.history.{name}")) for name in rows} == rows


def test_rollback(lake):
    create(lake, "shop.undone", "(1, 'tea')")
    lake.sql("INSERT INTO shop.undone VALUES (2, 'jam')")
    lake.sql(f"CALL system.rollback_to_snapshot('shop.undone', {snapshots(lake, 'shop.undone')[0]})")
    lake.sql("INSERT INTO shop.undone VALUES (3, 'oil')")
    assert ids(lake, "shop.undone") == [1, 3]


def test_branches_and_tags(lake):
    create(lake, "shop.branched", "(1, 'tea')")
    lake.sql("ALTER TABLE shop.branched CREATE TAG opening")
    lake.sql("ALTER TABLE shop.branched CREATE BRANCH draft")
    lake.sql("INSERT INTO shop.branched.branch_draft VALUES (2, 'jam')")
    assert ids(lake, "shop.branched") == [1]
    assert ids(lake, "shop.branched VERSION AS OF 'draft'") == [1, 2]

    lake.sql("CALL system.fast_forward('shop.branched', 'main', 'draft')")
    lake.sql("ALTER TABLE shop.branched DROP BRANCH draft")
    assert ids(lake, "shop.branched") == [1, 2]
    assert ids(lake, "shop.branched.tag_opening") == [1]
    assert sorted(lake.sql("SELECT name, type FROM shop.branched.refs")) == [("main", "BRANCH"), ("opening", "TAG")]


@pytest.mark.usefixtures("history")
def test_views(lake):
    lake.sql("CREATE VIEW shop.early AS SELECT id FROM shop.history WHERE id < 3")
    assert ids(lake, "shop.early") == [1, 2]

    lake.sql("CREATE OR REPLACE VIEW shop.early AS SELECT id FROM shop.history WHERE id < 2")
    lake.sql("ALTER VIEW shop.early RENAME TO shop.first")
    assert ids(lake, "shop.first") == [1]
    assert lake.sql("SHOW VIEWS IN shop") == [("shop", "first", False)]

    lake.sql("DROP VIEW shop.first")
    assert lake.sql("SHOW VIEWS IN shop") == []


def test_rewrite_data_files_and_expire_snapshots(lake, minio):
    create(lake, "shop.tidy", "(1, 'tea')")
    lake.sql("INSERT INTO shop.tidy VALUES (2, 'jam')")
    small_files = [path for (path,) in lake.sql("SELECT file_path FROM shop.tidy.files")]

    lake.sql("CALL system.rewrite_data_files(table => 'shop.tidy', options => map('min-input-files', '2'))")
    assert lake.sql("SELECT record_count FROM shop.tidy.files") == [(2,)]
    assert [exists(minio, path) for path in small_files] == [True, True]

    lake.sql("CALL system.expire_snapshots(table => 'shop.tidy', older_than => TIMESTAMP '9999-01-01 00:00:00')")
    assert len(snapshots(lake, "shop.tidy")) == 1
    assert [exists(minio, path) for path in small_files] == [False, False]
    assert ids(lake, "shop.tidy") == [1, 2]


def test_awkward_names_rename_and_purge(lake, minio):
    lake.sql("CREATE NAMESPACE shop.`old stock`")
    create(lake, "shop.`tea + café`", "(1, 'tea')")
    lake.sql("ALTER TABLE shop.`tea + café` RENAME TO shop.`old stock`.`50% off`")
    table = "shop.`old stock`.`50% off`"
    assert lake.sql("SHOW TABLES IN shop.`old stock`") == [("shop.`old stock`", "50% off", False)]
    assert ids(lake, table) == [1]

    [(path,)] = lake.sql(f"SELECT file_path FROM {table}.files")
    lake.sql(f"DROP TABLE {table} PURGE")
    assert not exists(minio, path)
    with pytest.raises(AnalysisException, match="TABLE_OR_VIEW_NOT_FOUND"):
        ids(lake, table)
    lake.sql("DROP NAMESPACE shop.`old stock`")
    assert lake.sql("SHOW NAMESPACES IN shop") == []

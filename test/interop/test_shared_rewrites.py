"""Three replicas with Redis and MinIO mask one table of 60 files together, and one of them is killed."""

import http.client
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pyarrow as pa
import pytest

from conftest import StartGateway
from harness.clients import open_pyiceberg
from harness.gateway import local_warehouse
from harness.process import Processes
from harness.servers import S3

FILES, ROWS = 60, 6000
REWRITES = 'bergway_rewrites_total{result="ok"}'


@contextmanager
def stalling_uploads(endpoint: str) -> Iterator[tuple[str, threading.Event]]:
    """Relays to S3, but never completes the upload of a data file. The event says that one has begun."""
    stalled, over = threading.Event(), threading.Event()

    class Relay(BaseHTTPRequestHandler):
        def relay(self) -> None:
            if self.command != "GET" and ".parquet" in self.path and "Content-Length" in self.headers:
                stalled.set()
                over.wait()
                return
            connection = http.client.HTTPConnection(urlsplit(endpoint).netloc)
            with suppress(OSError):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                connection.request(self.command, self.path, body or None, dict(self.headers))
                reply = connection.getresponse()
                self.send_response_only(reply.status)
                for name, value in reply.getheaders():
                    if name.lower() != "transfer-encoding":
                        self.send_header(name, value)
                self.end_headers()
                self.wfile.write(reply.read())
            connection.close()

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", stalled
        finally:
            over.set()
            server.shutdown()


def test_replicas_share_rewrites(start_gateway: StartGateway, processes: Processes, minio: S3, redis_url: str) -> None:
    config = local_warehouse(minio)
    config["server"] = {"data_dir": str(processes.folder("data"))}  # and so one embedded catalog
    config["cache"] = {"redis": {"url": redis_url}}
    config["masked_files"] = {"store": f"s3://{minio.new_bucket()}/masked", "properties": minio.properties}
    config["labels"] = {"rules": [{"column": "ssn", "classify": "pii.ssn"}]}
    config["policy"]["masks"] = [{"classification": "pii.ssn", "action": "show-last-4", "to": ["group:analysts"]}]
    config["policy"]["row_filters"] = [{"resource": "sales", "where": "id >= 100", "to": ["group:analysts"]}]
    with stalling_uploads(minio.endpoint) as (relay, stalled):
        stalling = {**config["masked_files"], "properties": {**minio.properties, "s3.endpoint": relay}}
        serving, helping = start_gateway(config), start_gateway(config)
        doomed = start_gateway({**config, "masked_files": stalling})

        ids = range(ROWS)
        rows = pa.table({"id": ids, "part": [i % FILES for i in ids], "ssn": [f"123-45-{i:04}" for i in ids]})
        catalog = open_pyiceberg(serving.login("engineer", "sales"))
        catalog.create_namespace("db")
        table = catalog.create_table("db.people", rows.schema)
        with table.update_spec() as spec:
            spec.add_identity("part")
        table.append(rows)
        assert len(list(table.scan().plan_files())) == FILES

        analyst = open_pyiceberg(serving.login("analyst", "sales"))
        with ThreadPoolExecutor() as pool:
            reading = pool.submit(lambda: analyst.load_table("db.people").scan().to_arrow())
            doomed.process.wait_until(lambda: stalled.is_set() or reading.done(), "take a rewrite")
            assert not reading.done(), reading.exception()
            doomed.process.kill()
            seen = reading.result().sort_by("id").to_pylist()

    assert seen == [{"id": i, "part": i % FILES, "ssn": f"nnn-nn-{i:04}"} for i in range(100, ROWS)]
    shares = [replica.metric(REWRITES) for replica in (serving, helping)]
    assert min(shares) > 0
    assert sum(shares) == FILES
    assert "taking over a rewrite" in serving.process.output() + helping.process.output()

    # A file that no replica can mask ends in an error, on reading the manifest list.
    table.append(rows.slice(200, 1))
    newest = max(table.scan().plan_files(), key=lambda task: task.file.record_count == 1).file
    bucket, _, key = newest.file_path.removeprefix("s3://").partition("/")
    minio.client().put_object(Bucket=bucket, Key=key, Body=b"x" * newest.file_size_in_bytes)
    with pytest.raises(OSError, match="snap-"):
        analyst.load_table("db.people").scan().to_arrow()
    assert "a file could not be masked" in serving.process.output()

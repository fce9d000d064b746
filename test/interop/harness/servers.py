"""Redis, SeaweedFS and MinIO."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import boto3
import botocore.config
import requests

from harness.process import Processes, answers, listens, tool


@dataclass(frozen=True)
class S3:
    """An S3 endpoint and keys for it."""

    endpoint: str
    access_key: str
    secret_key: str
    session_token: str | None = None
    region: str = "us-east-1"

    @property
    def properties(self) -> dict[str, str]:
        """The same as Iceberg FileIO properties, as `storage.properties` takes them."""
        token = {"s3.session-token": self.session_token} if self.session_token else {}
        return {
            "s3.endpoint": self.endpoint,
            "s3.region": self.region,
            "s3.path-style-access": "true",
            "s3.access-key-id": self.access_key,
            "s3.secret-access-key": self.secret_key,
            **token,
        }

    def client(self) -> Any:
        """Returns a boto3 client that does not retry."""
        return boto3.client(
            "s3",
            endpoint_url=self.endpoint,
            region_name=self.region,
            aws_access_key_id=self.access_key,
            aws_secret_access_key=self.secret_key,
            aws_session_token=self.session_token,
            config=botocore.config.Config(s3={"addressing_style": "path"}, retries={"total_max_attempts": 1}),
        )

    def new_bucket(self) -> str:
        name = _bucket_name()
        self.client().create_bucket(Bucket=name)
        return name


@dataclass(frozen=True)
class SeaweedFS:
    """A REST catalog that needs no login, and the S3 that holds its tables."""

    catalog_url: str
    s3: S3

    def new_table_bucket(self) -> str:
        """Makes an empty catalog. The name is its bucket, and its prefix in URLs."""
        name = _bucket_name()
        headers = {"X-Amz-Target": "S3Tables.CreateTableBucket", "Content-Type": "application/x-amz-json-1.1"}
        requests.post(self.s3.endpoint, headers=headers, json={"name": name}, timeout=60).raise_for_status()
        return name


def _bucket_name() -> str:
    return f"lake-{uuid.uuid4().hex[:8]}"


@contextmanager
def run_redis(processes: Processes) -> Iterator[str]:
    """Runs the redis-server that is on PATH, and yields its URL."""
    port = processes.port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with processes.run(command, processes.folder("redis")) as process:
        process.wait_until(lambda: listens(port))
        yield f"redis://127.0.0.1:{port}/0"


@contextmanager
def run_seaweedfs(processes: Processes) -> Iterator[SeaweedFS]:
    folder = processes.folder("seaweedfs")
    master, volume, filer, s3, catalog = (processes.port() for _ in range(5))
    flags = {
        "dir": folder,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "master.peers": "none",
        "master.port": master,
        "master.volumeSizeLimitMB": 64,
        "volume.port": volume,
        "volume.max": 200,
        "filer": "true",
        "filer.port": filer,
        "filer.localSocket": "filer.sock",
        "s3": "true",
        "s3.port": s3,
        "s3.port.iceberg": catalog,
        "s3.localSocket": "s3.sock",
    }
    command = [str(tool("bin/weed")), "server", *(f"-{name}={value}" for name, value in flags.items())]
    server = SeaweedFS(f"http://127.0.0.1:{catalog}", S3(f"http://127.0.0.1:{s3}", "seaweed", "seaweed-secret"))
    env = {"AWS_ACCESS_KEY_ID": server.s3.access_key, "AWS_SECRET_ACCESS_KEY": server.s3.secret_key}
    with processes.run(command, folder, env) as process:
        process.wait_until(lambda: listens(catalog) and listens(s3))
        yield server


@contextmanager
def run_minio(processes: Processes) -> Iterator[S3]:
    """Runs MinIO, and yields its root keys. They can call AssumeRole at the same endpoint."""
    address = f"127.0.0.1:{processes.port()}"
    root = S3(f"http://{address}", "minio-root", "minio-root-secret")
    command = [str(tool("bin/minio")), "server", "--address", address, "--certs-dir", "certs", "--quiet", "data"]
    env = {
        "MINIO_ROOT_USER": root.access_key,
        "MINIO_ROOT_PASSWORD": root.secret_key,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
    }
    with processes.run(command, processes.folder("minio"), env) as process:
        process.wait_until(lambda: answers(f"{root.endpoint}/minio/health/cluster"))
        yield root

"""Masked tables whose sources lie on GCS and ADLS, as fake-gcs-server and Azurite serve them."""

import base64
import hmac
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, urlencode

import pyarrow as pa
import pytest
import requests
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.io import InputFile, OutputFile
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyiceberg.table.metadata import new_table_metadata
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import LongType, NestedField, StringType

from conftest import StartGateway
from harness.clients import open_pyiceberg
from harness.gateway import client
from harness.process import Processes, listens, tool

SCHEMA = Schema(
    NestedField(1, "id", LongType()), NestedField(2, "city", StringType()), NestedField(3, "ssn", StringType())
)
# The cities put percent signs and plus signs into the names of files.
ROWS = [{"id": n, "city": ["São Paulo", "a+b/c"][n % 2], "ssn": f"123-45-{n:04}"} for n in range(5000)]

ACCOUNT = "acct"
ACCOUNT_KEY = base64.b64encode(b"an account key for tests").decode()


@dataclass(frozen=True)
class Bucket:
    root: str
    properties: dict[str, str]
    upload: Callable[[str, bytes], requests.Response]


@pytest.fixture(scope="module")
def gcs(processes: Processes) -> Iterator[Bucket]:
    port = processes.port()
    url = f"http://127.0.0.1:{port}"
    flags = ["-scheme=http", "-host=127.0.0.1", f"-port={port}", "-backend=memory", f"-external-url={url}"]
    with processes.run([tool("bin/fake-gcs-server"), *flags], processes.folder("gcs")) as process:
        process.wait_until(lambda: listens(port))
        requests.post(f"{url}/storage/v1/b", json={"name": "lake"}, timeout=60).raise_for_status()

        def upload(key: str, content: bytes) -> requests.Response:
            query = {"uploadType": "media", "name": key}
            return requests.post(f"{url}/upload/storage/v1/b/lake/o", params=query, data=content, timeout=60)

        yield Bucket("gs://lake", {"gcs.service.host": url, "gcs.oauth2.token": "a-token-for-tests"}, upload)


def account_sas(permissions: str) -> str:
    grant = {"sp": permissions, "ss": "b", "srt": "sco", "se": "2099-01-01T00:00:00Z", "sv": "2019-12-12"}
    signed = [ACCOUNT, grant["sp"], grant["ss"], grant["srt"], "", grant["se"], "", "", grant["sv"], ""]
    signature = hmac.digest(base64.b64decode(ACCOUNT_KEY), "\n".join(signed).encode(), "sha256")
    return urlencode({**grant, "sig": base64.b64encode(signature)})


@pytest.fixture(scope="module")
def adls_with_key(processes: Processes) -> Iterator[Bucket]:
    port = processes.port()
    url = f"http://127.0.0.1:{port}/{ACCOUNT}"
    flags = ["--blobHost=127.0.0.1", f"--blobPort={port}", "--inMemoryPersistence", "--disableTelemetry"]
    env = {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{ACCOUNT_KEY}"}
    with processes.run([tool("bin/azurite-blob"), *flags], processes.folder("azurite"), env) as process:
        process.wait_until(lambda: listens(port))
        sas = account_sas("rwc")
        requests.put(f"{url}/lake?restype=container&{sas}", timeout=60).raise_for_status()

        def upload(key: str, content: bytes) -> requests.Response:
            headers = {"x-ms-blob-type": "BlockBlob"}
            return requests.put(f"{url}/lake/{quote(key)}?{sas}", headers=headers, data=content, timeout=60)

        properties = {"adls.connection-string": f"AccountName={ACCOUNT};AccountKey={ACCOUNT_KEY};BlobEndpoint={url}"}
        yield Bucket(f"abfss://lake@{ACCOUNT}.dfs.core.windows.net", properties, upload)


@pytest.fixture(scope="module")
def adls_with_sas(adls_with_key: Bucket) -> Bucket:
    properties = {
        f"adls.connection-string.{ACCOUNT}": adls_with_key.properties["adls.connection-string"].rpartition("=")[2],
        f"adls.sas-token.{ACCOUNT}.dfs.core.windows.net": account_sas("rl"),
    }
    return Bucket(adls_with_key.root, properties, adls_with_key.upload)


class MirrorIO(PyArrowFileIO):
    """Keeps in a folder the files that PyIceberg means for a bucket."""

    def __init__(self, root: str, folder: Path) -> None:
        super().__init__()
        self.root, self.folder = root, folder

    def new_input(self, location: str) -> InputFile:  # type: ignore[override]
        return self.new_output(location).to_input_file()

    def new_output(self, location: str) -> OutputFile:  # type: ignore[override]
        file = super().new_output(location.replace(self.root, str(self.folder)))
        file._location = location
        return file


def write_table(bucket: Bucket, name: str, folder: Path) -> str:
    """Writes ROWS as a table in the bucket, and returns the location of its metadata."""
    by_city = PartitionSpec(PartitionField(2, 1000, IdentityTransform(), "city"))
    empty = new_table_metadata(SCHEMA, by_city, UNSORTED_SORT_ORDER, f"{bucket.root}/{name}")
    change = Table(("retail", name), empty, "", MirrorIO(bucket.root, folder), NoopCatalog("none")).transaction()
    change.append(pa.Table.from_pylist(ROWS, SCHEMA.as_arrow()))
    key = f"{name}/metadata/00000-first.metadata.json"
    (folder / key).write_text(change.table_metadata.model_dump_json())
    for file in folder.rglob("*.*"):
        bucket.upload(str(file.relative_to(folder)), file.read_bytes()).raise_for_status()
    return f"{bucket.root}/{key}"


@pytest.mark.parametrize("store", ["gcs", "adls_with_key", "adls_with_sas"])
def test_masked_read(store: str, request: pytest.FixtureRequest, start_gateway: StartGateway, tmp_path: Path) -> None:
    bucket: Bucket = request.getfixturevalue(store)
    gateway = start_gateway(
        {
            "upstreams": {"own": {"type": "local"}},
            "warehouses": {
                "sales": {"upstream": "own", "storage": {"roots": [bucket.root], "properties": bucket.properties}}
            },
            "auth": {"clients": [client("admin"), client("analyst"), client("engineer")]},
            "labels": {"rules": [{"column": "ssn", "classify": "pii.ssn"}]},
            "policy": {
                "grants": [
                    {"to": ["client:admin"], "resource": "sales", "allow": ["all", "manage"]},
                    {"to": ["client:analyst"], "resource": "sales", "allow": ["read"]},
                    {"to": ["client:engineer"], "resource": "sales", "allow": ["create"]},
                ],
                "masks": [{"classification": "pii.ssn", "action": "show-last-4", "to": ["client:analyst"]}],
            },
        }
    )
    admin = gateway.login("admin", "sales")
    admin.request("POST", "namespaces", json={"namespace": ["retail"]}).raise_for_status()
    registration = {"name": "customer", "metadata-location": write_table(bucket, store, tmp_path)}
    admin.request("POST", "namespaces/retail/register", json=registration).raise_for_status()

    masked = open_pyiceberg(gateway.login("analyst", "sales")).load_table("retail.customer").scan().to_arrow()
    assert masked.sort_by("id").to_pylist() == [{**row, "ssn": f"nnn-nn-{row['id']:04}"} for row in ROWS]

    # Only a listing of the bucket can show that a dropped table's folder is still in use.
    admin.request("DELETE", "namespaces/retail/tables/customer").raise_for_status()
    for folder, status in {store: 403, store[:-1]: 200}.items():
        schema = SCHEMA.model_dump(mode="json")
        creation = {"name": "other", "schema": schema, "location": f"{bucket.root}/{folder}", "stage-create": True}
        reply = gateway.login("engineer", "sales").request("POST", "namespaces/retail/tables", json=creation)
        assert reply.status_code == status, reply.text

"""Apache Iceberg's REST Compatibility Kit, and its reference server."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

from harness.process import Processes, answers, tool

_QUICK_START = ("-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")

_SETTINGS = {
    "rck.local": "false",  # otherwise the Kit starts a server of its own, on every interface
    "rck.requires-namespace-create": "true",
}


@dataclass
class Results:
    """The Kit's tests by outcome. A failed one has its stack trace."""

    passed: set[str] = field(default_factory=set)
    skipped: set[str] = field(default_factory=set)
    failed: dict[str, str] = field(default_factory=dict)


def _java(folder: Path, properties: Mapping[str, str], flags: Sequence[str] = _QUICK_START) -> list[str]:
    home = tool("compatibility-kit")
    properties = {"java.io.tmpdir": str(folder), "org.slf4j.simpleLogger.defaultLogLevel": "error", **properties}
    aws = next(tool("iceberg-java").glob("iceberg-aws-bundle-*.jar"))
    classpath = f"{home}:{home}/*:{home}/lib/*:{aws}"
    return [
        *("java", *flags, "-cp", classpath),
        *(f"-D{key}={value}" for key, value in properties.items()),
    ]


@contextmanager
def run_reference_server(
    processes: Processes, settings: Mapping[str, str] | None = None, jvm_flags: Sequence[str] = _QUICK_START
) -> Iterator[str]:
    """Runs an empty reference catalog that needs no login, and yields its URL. settings are catalog properties."""
    folder, port = processes.folder("reference"), processes.port()
    url = f"http://127.0.0.1:{port}"
    arguments = [str(port), str(folder / "warehouse"), *(part for pair in (settings or {}).items() for part in pair)]
    with processes.run([*_java(folder, {}, jvm_flags), "ReferenceServer", *arguments], folder) as process:
        process.wait_until(lambda: answers(f"{url}/v1/config"))
        yield url


def run_kit(processes: Processes, folder: Path, catalog: Mapping[str, str]) -> Results:
    """Runs the Kit against an empty catalog, given the properties of its client. Temporary files go in folder."""
    command = [
        *_java(folder, {**_SETTINGS, **catalog}),
        *("org.junit.platform.console.ConsoleLauncher", "execute", "--details=none", "--reports-dir=."),
        *("--select-class=TableTests", "--select-class=ViewTests"),
    ]
    with processes.run(command, folder) as process:
        process.child.wait(timeout=500)
    results = Results()
    for case in ElementTree.parse(folder / "TEST-junit-jupiter.xml").iter("testcase"):
        name = f"{case.attrib['classname']}.{case.attrib['name']}"
        if trace := case.findtext("failure") or case.findtext("error"):
            results.failed[name] = trace
        elif case.find("skipped") is not None:
            results.skipped.add(name)
        else:
            results.passed.add(name)
    return results

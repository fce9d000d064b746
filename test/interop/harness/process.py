"""Installed tools, free ports, and child processes that log to a file."""

import os
import random
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import requests

CHECKOUT = Path(__file__).resolve().parents[3]
TOOLS = Path(os.environ.get("BERGWAY_TOOLS", CHECKOUT / ".tools"))

# Below the ports that the kernel gives to outgoing connections, even after SeaweedFS has added 10000.
_PORTS = range(12000, 22000)


def tool(path: str) -> Path:
    """Returns a path in the tools folder, such as "bin/weed". A missing tool is a failure, never a skip."""
    if not (TOOLS / path).exists():
        raise FileNotFoundError(f"{TOOLS / path} is missing: run test/interop/install.sh")
    return TOOLS / path


def answers(url: str) -> bool:
    """Tells whether a GET of url succeeds."""
    try:
        return requests.get(url, timeout=5).ok
    except requests.RequestException:
        return False


def listens(port: int) -> bool:
    """Tells whether a loopback port accepts connections."""
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
        return True


class Process:
    """A child process. Its output goes to the file `log`."""

    def __init__(self, command: Sequence[str | Path], folder: Path, env: Mapping[str, str]) -> None:
        self.name = folder.name
        self.log = folder / "output.log"
        with self.log.open("ab") as log:
            self.child = subprocess.Popen(
                command, cwd=folder, env={**os.environ, **env}, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def wait_until(self, condition: Callable[[], object], what: str = "start", timeout: float = 120) -> None:
        """Polls condition. Fails, with the end of the log, as soon as the process has ended or time is up."""
        deadline = time.monotonic() + timeout
        pause = 0.02
        while not condition():
            if self.child.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(
                    f"{self.name} did not {what} (exit status {self.child.returncode}):\n{self.output()[-4000:]}"
                )
            time.sleep(pause)
            pause = min(pause * 1.5, 0.5)

    def kill(self) -> None:
        self.child.kill()
        self.child.wait()


class Processes:
    """Gives out the folders and ports of one test run, and knows the processes that it started."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._ports = iter(random.SystemRandom().sample(_PORTS, len(_PORTS)))
        self.started: list[Process] = []

    def folder(self, name: str) -> Path:
        """Makes a new, empty folder."""
        folder = self._root / f"{name}-{len(list(self._root.glob(f'{name}-*'))) + 1}"
        folder.mkdir()
        return folder

    def port(self) -> int:
        """Returns a free port that was not given out before. The port 10000 above it is free too."""
        return next(port for port in self._ports if _is_free(port) and _is_free(port + 10000))

    @contextmanager
    def run(
        self, command: Sequence[str | Path], folder: Path, env: Mapping[str, str] | None = None
    ) -> Iterator[Process]:
        """Runs command in folder, and kills it when the block ends."""
        process = Process(command, folder, env or {})
        self.started.append(process)
        try:
            yield process
        finally:
            process.kill()

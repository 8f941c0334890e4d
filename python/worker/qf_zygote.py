"""Imports the frameworks once, then forks a process to serve requests, and another when it dies.

Importing takes seconds and forking takes milliseconds, so a segmentation fault costs little.
"""

from __future__ import annotations

import faulthandler
import fcntl
import gc
import importlib
import os
import resource
import select
import signal
import sys
import tempfile
import traceback
import warnings
from typing import NoReturn

from qf_channel import Channel, Message
from qf_coverage import Coverage
from qf_job import Jobs, Stage
from qf_memo import remember_relay_results

LONGEST_LOG = 1 << 20
LOG_TAIL = 20_000
# A server that has grown by this many kilobytes makes way for a new one.
GROWTH_LIMIT = 700_000
# TVM never unloads a library, and Linux allows a process about 65,000 mappings.
MOST_REQUESTS = 4000
RETIRED = 75


class Log:
    """What TVM prints during one request. Relay's type errors are only there."""

    def __init__(self, package: str) -> None:
        self.package = package
        self.file = tempfile.TemporaryFile()  # noqa: SIM115 - it lasts as long as the process.
        fcntl.fcntl(self.file, fcntl.F_SETFL, os.O_APPEND)

    def capture(self) -> None:
        os.dup2(self.file.fileno(), 1)
        os.dup2(self.file.fileno(), 2)

    def size(self) -> int:
        return os.fstat(self.file.fileno()).st_size

    def clear(self) -> None:
        os.ftruncate(self.file.fileno(), 0)

    def tail(self) -> str:
        tail = os.pread(self.file.fileno(), LOG_TAIL, max(0, self.size() - LOG_TAIL))
        return tail.decode(errors="replace").replace(self.package, "tvm")


def peak_kilobytes() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak // 1024 if sys.platform == "darwin" else peak


class Zygote:
    def __init__(self, channel: Channel, package: str) -> None:
        self.channel, self.log, self.stage = channel, Log(package), Stage()
        self.jobs, self.coverage = Jobs(self.stage, package), Coverage(package + os.sep)

    def serve(self) -> None:
        self.log.capture()
        faulthandler.enable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        limit = peak_kilobytes() + GROWTH_LIMIT
        for _ in range(MOST_REQUESTS):
            if peak_kilobytes() >= limit:
                return
            request, payload = self.channel.receive()
            if request.get("retire"):
                return
            self.log.clear()
            if request["coverage"] != "off":
                self.coverage.start(afresh=request["coverage"] == "all")
            # The default action of the alarm ends the process even inside C++.
            signal.setitimer(signal.ITIMER_REAL, request["timeout"])
            reply, arrays = self.jobs.run(request, payload)
            signal.setitimer(signal.ITIMER_REAL, 0)
            if "failure" in reply:
                sys.stdout.flush()
                reply["failure"]["log"] = self.log.tail()
            self.channel.send({**reply, "coverage": self.coverage.take()}, arrays)
            self.stage.set("idle")

    def watch(self, server: int) -> int:
        """Waits for the server to end. If quantfuzz ends first, ends the whole process group."""
        hangup = select.poll()
        hangup.register(self.channel.requests, select.POLLHUP)
        while True:
            ended, status = os.waitpid(server, os.WNOHANG)
            if ended:
                return os.waitstatus_to_exitcode(status)
            if hangup.poll(20):
                os.killpg(0, signal.SIGKILL)
            if self.log.size() > LONGEST_LOG:
                self.log.clear()

    def death(self, code: int) -> Message:
        kind = signal.Signals(-code).name if code < 0 else f"exit status {code}"
        failure = {"stage": self.stage.get(), "kind": kind, "died": True, "log": self.log.tail()}
        return {"failure": failure}

    def run(self) -> NoReturn:
        gc.freeze()  # A collection in a server would copy every page that holds an object.
        while True:
            server = os.fork()
            if server == 0:
                try:
                    self.serve()
                    os._exit(RETIRED)
                finally:
                    traceback.print_exc()
                    os._exit(1)
            code = self.watch(server)
            if code == RETIRED:
                continue
            if self.stage.get() == "idle":
                # It may have read or written part of a message, so the channel is spoilt.
                sys.exit(f"the server ended between requests\n{self.log.tail()}")
            self.channel.send(self.death(code))
            self.stage.set("idle")


def main(tvm_path: str | None, preload: list[str]) -> None:
    channel = Channel()
    warnings.simplefilter("ignore")
    if tvm_path:
        sys.path.insert(0, tvm_path)
    for name in preload:
        try:
            importlib.import_module(name)
        except Exception as error:
            missing = getattr(error, "name", None) if isinstance(error, ImportError) else None
            channel.send({"error": f"cannot import the package {missing or name}: {error}"})
            return
    remember_relay_results()
    packages = ("tvm", "torch", "onnxruntime")
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in packages}
    zygote = Zygote(channel, os.path.dirname(str(sys.modules["tvm"].__file__)))
    channel.send({"versions": versions})
    zygote.run()

"""Imports the frameworks once, then forks a process to serve requests, and another when it dies.

Importing takes seconds and forking takes milliseconds, so a segmentation fault costs little.
"""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import importlib.util
import os
import resource
import select
import shutil
import signal
import sys
import tempfile
import traceback
import warnings
from typing import Any, NoReturn

from qf_channel import Channel, Message
from qf_coverage import Coverage, Watch
from qf_hidden import Hidden
from qf_imports import Imports
from qf_job import Jobs, Stage
from qf_kernels import Kernels
from qf_memo import list_composite_operators, remember_relay_results, remember_torch_results

# A server that has grown by this many kilobytes makes way for a new one.
GROWTH_LIMIT = 700_000
# TVM never unloads a library, and Linux allows a process about 65,000 mappings.
MOST_REQUESTS = 4000
RETIRED = 75


def peak_kilobytes() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak // 1024 if sys.platform == "darwin" else peak


def end_all(scratch: str) -> None:
    """Ends the process group, and removes its folder, which a killed quantfuzz cannot do."""
    os.killpg(0, signal.SIGALRM)
    shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


def hang_up() -> None:
    """Ends the sessions of `prelude/devices.py`, since an RPC server serves one at a time."""
    if getattr(sys.modules["tvm"], "kept_for_devices", {}).pop("sessions", None):
        gc.collect()


class Zygote:
    def __init__(self, channel: Channel, installed: Message, torch: Hidden, changed: Watch) -> None:
        self.channel, self.torch, self.changed, self.stage = channel, torch, changed, Stage()
        self.jobs = Jobs(self.stage, installed["package"])
        self.coverage = Coverage(installed["package"] + os.sep, installed["libraries"])
        self.kernels, self.imports = Kernels(), Imports()

    def answer(self, request: Message, payload: bytearray) -> None:
        if request["coverage"] != "off":
            self.coverage.start(afresh=request["coverage"] == "all")
        with contextlib.suppress(OSError):  # A Python in a container may not see that folder.
            os.chdir(request.get("folder") or ".")
        self.torch.was_missed = False
        with self.kernels.shared(model=request.get("arguments", {}).get("file")):
            reply, arrays = self.jobs.run(request, payload)
        hang_up()
        sys.stdout.flush()
        self.stage.set("idle")
        if "failure" in reply and self.torch.was_missed:
            # TVM has already chosen to do without it, so only a new worker will do.
            self.channel.send({"needs": "torch"})
        else:
            reached = {**self.coverage.take(), "touched": self.changed.take()}
            self.channel.send({**reply, **reached}, arrays)

    def serve(self) -> None:
        faulthandler.enable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        # A write past a limit on file size must not go unnoticed, and no cache may cause one.
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        sys.dont_write_bytecode = True
        limit = peak_kilobytes() + GROWTH_LIMIT
        for _ in range(MOST_REQUESTS):
            if peak_kilobytes() >= limit:
                return
            request, payload = self.channel.receive()
            if request.get("retire"):
                return
            self.answer(request, payload)

    def watch(self, server: int) -> int:
        """Waits for the server to end, or for quantfuzz to."""
        hangup = select.poll()
        hangup.register(self.channel.requests, select.POLLHUP)
        while not hangup.poll(10):
            ended, status = os.waitpid(server, os.WNOHANG)
            if ended:
                return os.waitstatus_to_exitcode(status)
        raise EOFError

    def death(self, code: int) -> Message:
        kind = signal.Signals(-code).name if code < 0 else f"exit status {code}"
        return {"failure": {"stage": self.stage.get(), "kind": kind, "died": True}}

    def run(self) -> NoReturn:
        while True:
            gc.freeze()  # A collection in a server would copy every page that holds an object.
            server = os.fork()
            if server == 0:
                try:
                    self.serve()
                    self.imports.leave()
                    os._exit(RETIRED)
                finally:
                    traceback.print_exc()
                    os._exit(1)
            code = self.watch(server)
            if code == RETIRED:
                self.imports.adopt()
                list_composite_operators()
                continue
            if self.stage.get() == "idle":
                # It may have read or written part of a message, so the channel is spoilt.
                raise EOFError(f"the server ended between requests, with status {code}")
            os.killpg(0, signal.SIGALRM)  # The server's children.
            self.channel.send(self.death(code))
            self.stage.set("idle")


def installation() -> Message:
    """Where TVM and its FFI are, and the libraries of theirs that this process has loaded."""
    modules = [sys.modules.get(name) for name in ("tvm", "tvm_ffi")]
    package, ffi = (module and os.path.dirname(str(module.__file__)) for module in modules)
    with open("/proc/self/maps") as maps:
        files = {line.rstrip("\n").split(maxsplit=5)[-1] for line in maps}
    own = {file for file in files if os.path.basename(file).startswith("libtvm")}
    # A build keeps what it links beside its own, but an environment's lib/ holds everything.
    beside = {os.path.dirname(file) for file in own} - {os.path.realpath(sys.prefix + "/lib")}
    folders = tuple(os.path.realpath(folder) + "/" for folder in (package, ffi, *beside) if folder)
    own.update(file for file in files if file.startswith(folders) and os.path.isfile(file))
    # In a package of links, the loaded files lie elsewhere.
    parts = [module for name, module in sys.modules.items() if name.startswith("tvm")]
    paths = (str(getattr(module, "__file__", "")) for module in parts)
    own.update(os.path.realpath(path) for path in paths if path.endswith(".so"))
    return {"package": package, "ffi": ffi, "libraries": sorted(own)}


def start(tvm_path: str | None, preload: list[str], watched: list[Message]) -> None:
    channel, torch = Channel(), Hidden("torch")
    warnings.simplefilter("ignore")
    if tvm_path:
        sys.path.insert(0, tvm_path)
    if not any("torch" in name for name in preload) and importlib.util.find_spec("torch"):
        sys.meta_path.insert(0, torch)
    changed = Watch(watched)
    for name in preload:
        try:
            importlib.import_module(name)
        except Exception as error:
            missing = getattr(error, "name", None) if isinstance(error, ImportError) else None
            channel.send({"error": f"cannot import the package {missing or name}: {error}"})
            return
    remember_relay_results()
    remember_torch_results()
    packages = ("tvm", "torch", "onnxruntime")
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in packages}
    installed = installation()
    channel.send({"versions": {**versions, **installed}})
    changed.is_near = False
    Zygote(channel, installed, torch, changed).run()


def main(**settings: Any) -> None:
    # On a full disk `tempfile` would turn to other folders, which nobody empties.
    tempfile.tempdir = scratch = os.environ["QUANTFUZZ_SCRATCH"]
    # This signal goes to the whole group, and ends all but this process.
    signal.signal(signal.SIGALRM, signal.SIG_IGN)
    try:
        start(**settings)
    except Exception:
        traceback.print_exc()
    finally:
        end_all(scratch)

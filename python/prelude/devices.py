"""Helpers that a program gets a copy of if it names them: running code on another processor."""

import os
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tvm
from arrays import Runner
from tvm import relax, rpc


class DeviceError(Exception):
    """Nothing here can run the code, which is no bug of TVM's."""


class ConnectionLost(DeviceError):
    """The RPC server does not answer."""


def kept(name: str) -> dict[Any, Any]:
    """What outlives a program. A worker drops "sessions" after each, to free the server."""
    stores: dict[str, dict[Any, Any]] = vars(tvm).setdefault("kept_for_devices", {})
    return stores.setdefault(name, {})


def connect(address: str) -> Any:
    place, _, key = address.partition("/")
    host, _, port = place.rpartition(":")
    try:
        return rpc.connect(host.strip("[]"), int(port), key)
    except Exception as error:
        raise ConnectionLost(str(error).strip().splitlines()[-1]) from error


def cached(folder: str) -> str:
    """The path of a folder in quantfuzz's cache."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return f"{os.environ.get('QUANTFUZZ_CACHE') or home + '/quantfuzz'}/{folder}"


def emulate(folder: str) -> tuple[Any, int]:
    """A session with the aarch64 runtime under qemu, and the emulator's process."""
    server = f"{cached(folder)}/server"
    if not os.path.exists(server):
        raise DeviceError("the aarch64 runtime is missing; run `quantfuzz setup aarch64`")
    # TVM goes on in both processes if the command that it is given cannot start, as a shell can.
    command = ["/bin/sh", "-c", 'exec qemu-aarch64 -L /usr/aarch64-linux-gnu "$@"', "sh", server]
    try:
        session = rpc.RPCSession(tvm.get_global_func("rpc.CreatePipeClient")(*command))
        return session, session.get_function("getpid")()
    except Exception as error:
        raise DeviceError("qemu-aarch64 does not start the aarch64 runtime") from error


def is_alive(session: Any) -> bool:
    try:
        return session.get_function("tvm.rpc.server.load_module") is not None
    except Exception:
        return False


class Device:
    """The RPC server in QUANTFUZZ_RPC (HOST:PORT), or else an emulator or this machine."""

    def __init__(self, target: Any, emulator: str | None) -> None:
        host = target if target.host is None else target.host
        triple = str(host.attrs.get("mtriple", ""))
        is_arm = triple.startswith("aarch64-") and triple.endswith(("linux-gnu", "linux"))
        self.target, self.address = target, os.environ.get("QUANTFUZZ_RPC")
        self.emulator = emulator if is_arm and not self.address else None
        usual = "aarch64-linux-gnu-g++" if is_arm else "g++"
        self.compiler = shlex.split(os.environ.get("QUANTFUZZ_CC") or usual)
        if not (self.address or emulator):
            raise DeviceError("this ran on an RPC server; set QUANTFUZZ_RPC to its HOST:PORT")

    def link(self, library: str, files: list[str], options: Sequence[str] = ()) -> None:
        # The emulator has loaded the system's libraries, and reading them takes most of a link.
        bare = ["-nostdlib"] if self.emulator and all(x.endswith(".o") for x in files) else []
        command = [*self.compiler, "-shared", "-fPIC", *bare, "-o", library, *files, *options]
        try:
            subprocess.run(command, check=True, capture_output=True, text=True)
        except (OSError, subprocess.CalledProcessError) as error:
            said = (getattr(error, "stderr", "") or str(error)).strip().splitlines()[0]
            advice = "name the target's C++ compiler with --cc"
            raise DeviceError(f"{command[0]} does not link for it ({said}); {advice}") from error

    def session(self) -> Any:
        if self.emulator:
            if self.emulator not in kept("emulators"):
                kept("emulators")[self.emulator] = emulate(self.emulator)
            return kept("emulators")[self.emulator][0]
        if self.address not in kept("sessions"):
            session = connect(self.address) if self.address else rpc.LocalSession()
            kept("sessions")[self.address] = session
        return kept("sessions")[self.address]

    def load(self, session: Any, library: str) -> tuple[Any, Any]:
        """The library's module, and the processor that is to run it."""
        try:
            processor = session.device(self.target.get_target_device_type())
            if not processor.exist:
                raise LookupError(f"it has no {self.target.kind.name} device")
            if not self.address:
                return session.load_module(library), processor
            name = os.path.basename(os.path.dirname(library)) + ".so"
            session.upload(library, name)
            module = session.load_module(name)
            session.remove(name)
            return module, processor
        except Exception as error:
            said = str(error).strip().splitlines()[-1]
            raise DeviceError(f"the device does not load the code: {said}") from error

    def part(self, error: Exception) -> None:
        """Ends a broken session. A server may be lost for any reason, but an emulator says why."""
        if not self.emulator:
            raise ConnectionLost("the connection broke") from error
        _, process = kept("emulators").pop(self.emulator)
        os.kill(process, signal.SIGUSR1)
        code = os.waitstatus_to_exitcode(os.waitpid(process, 0)[1])
        if code != -signal.SIGUSR1:  # It had died, as this process would have with such code.
            os.kill(os.getpid(), -code if code < 0 else signal.SIGABRT)

    def runner(self, compiled: Any, start: Callable[..., Runner], *more: Any) -> Runner:
        """Links now. At the first run in a session, it loads the code and calls `start`."""
        folder = tempfile.TemporaryDirectory()
        name = f"{folder.name}/model.so"
        compiled.export_library(name, fcompile=self.link, workspace_dir=folder.name)

        def run(*inputs: Any) -> list[Any]:
            session, started = self.session(), kept("sessions")
            try:
                if folder not in started:
                    started[folder] = start(*self.load(session, name), *more)
                outputs: list[Any] = started[folder](*inputs)
                return outputs
            except Exception as error:
                if (self.address or self.emulator) and not is_alive(session):
                    self.part(error)
                raise

        return run


def flat_runner(call_flat: Any, vm: Any, weights: list[Any]) -> Runner:
    """For the emulator, whose server takes a call's arrays and gives its results at once."""

    def run(*inputs: Any) -> list[Any]:
        flat = [
            (x.dtype.name, np.array(x.shape, "<i8").tobytes(), x.tobytes())
            for x in (*inputs, *weights)
        ]
        lines, _, data = bytes(call_flat(vm, *(part for x in flat for part in x))).partition(b";")
        outputs, offset = [], 0
        for dtype, *sizes in map(str.split, lines.decode().splitlines()):
            outputs.append(np.ndarray([int(size) for size in sizes], dtype, data, offset))
            offset += outputs[-1].nbytes
        return outputs

    return run


def start_relax(module: Any, device: Any, weights: Sequence[Any] = ()) -> Runner:
    vm, remote = relax.VirtualMachine(module, device), device._rpc_sess.get_function
    if any(device._rpc_sess is session for session, _ in kept("emulators").values()):
        return flat_runner(remote("call_flat"), vm.module, [x.numpy() for x in weights])
    given = [tvm.runtime.tensor(weight.numpy(), device) for weight in weights]

    def fetch(result: Any) -> list[Any]:
        if isinstance(result, tuple):
            return [array for part in result for array in fetch(part)]
        if hasattr(result, "numpy"):
            return [result.numpy()]
        if isinstance(result, int | float):
            return [np.array(result)]
        # A shape stays on the server, whose own functions read it.
        axes = range(remote("rpc.testing.GetShapeSize")(result))
        return [np.array([remote("rpc.testing.GetShapeElem")(result, at) for at in axes], "int64")]

    def run(*inputs: Any) -> list[Any]:
        tensors = [tvm.runtime.tensor(x, device) for x in inputs]  # The VM may not copy them.
        vm.set_input("main", *tensors, *given)
        vm.invoke_stateful("main")
        return fetch(vm.get_outputs("main"))

    return run


def start_relay_vm(module: Any, device: Any, mod: Any, names: list[str]) -> Runner:
    vm = tvm.runtime.vm.VirtualMachine(module, device)
    used = {parameter.name_hint for parameter in mod["main"].params}

    def run(*inputs: Any) -> list[Any]:
        given = {name: x for name, x in zip(names, inputs, strict=True) if name in used}
        vm.invoke_stateful("main", **{name: tvm.nd.array(x, device) for name, x in given.items()})
        return [output.numpy() for output in vm.get_outputs()]

    return run

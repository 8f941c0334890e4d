"""Helpers that a program gets a copy of if it names them: running OpenCL in Oclgrind."""

import ctypes
import os
import re
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any

from devices import DeviceError, kept
from kernel_faults import DataRace, InvalidAccess, InvalidKernel, KernelFault


class OpenCL:
    """Oclgrind's context, of which a process has one, and the file that it reports errors in."""

    def __init__(self) -> None:
        self.log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        os.environ.update(
            OCLGRIND_LOG=f"/proc/self/fd/{self.log.fileno()}",
            OCLGRIND_DATA_RACES="1",
            OCLGRIND_MAX_ERRORS="2000000000",  # It counts those of the whole process.
            OCLGRIND_NUM_THREADS="1",
            OCLGRIND_LOCAL_MEM_SIZE=str(1 << 20),
            OCLGRIND_GLOBAL_MEM_SIZE=str(1 << 31),
        )
        prefix = Path(shutil.which("oclgrind") or "/nowhere/bin/oclgrind").resolve().parents[1]
        places = (prefix / x / "liboclgrind-rt.so" for x in ("lib/oclgrind", "lib", "lib64"))
        if not (library := next(filter(Path.exists, places), None)):
            raise DeviceError("emulating a GPU needs Oclgrind; run `apt-get install oclgrind`")
        self.library = ctypes.CDLL(str(library))
        platform, self.device = ctypes.c_void_p(), ctypes.c_void_p()
        self.call("clGetPlatformIDs", 1, ctypes.byref(platform), 0)
        self.call("clGetDeviceIDs", platform, 1, 1, ctypes.byref(self.device), 0)
        self.context = self.create("clCreateContext", 0, 1, ctypes.byref(self.device), 0, 0)
        self.queue = self.create("clCreateCommandQueue", self.context, self.device, 0)

    def call(self, name: str, *arguments: Any) -> None:
        words = [ctypes.c_size_t(x) if isinstance(x, int) else x for x in arguments]
        if status := getattr(self.library, name)(*words):
            raise DeviceError(f"Oclgrind's {name} fails with {status}")

    def create(self, name: str, *arguments: Any) -> ctypes.c_void_p:
        function = getattr(self.library, name)
        function.restype = ctypes.c_void_p
        words = [ctypes.c_size_t(x) if isinstance(x, int) else x for x in arguments]
        if not (made := function(*words, None)):
            raise DeviceError(f"Oclgrind's {name} fails: {self.log.read().strip()[:300]}")
        return ctypes.c_void_p(made)


def first_fault(log: str) -> KernelFault | DeviceError:
    report = log.strip().split("\n\n\n")[0]
    said, at = report.splitlines()[0].strip(), re.search(r"At line (\d+)", report)
    line = int(at[1]) if at else 0
    if found := re.match(r"Invalid (read|write) of size \d+ at (\w+) memory", said):
        return InvalidAccess(f"{found[1]}s outside a {found[2]} buffer", line, said)
    if re.match(r"Index \(-?\d+\) exceeds static array size", said):
        return InvalidAccess("indexes past the end of an array", line, said)
    if "is not aligned" in said:
        return InvalidAccess("uses a vector at a misaligned address", line, said)
    if found := re.match(r"([\w-]+) data race at (\w+) memory", said):
        return DataRace(f"has a {found[1].lower()} race in {found[2]} memory", line, said)
    if "divergence detected" in said:
        return DataRace("has a barrier that only some threads reach", line, said)
    return DeviceError(f"Oclgrind cannot run the kernel: {' '.join(report.split())[:300]}")


class Oclgrind:
    """Runs the OpenCL that TVM generates, and checks each of its accesses."""

    kind, language = "opencl", "OpenCL in Oclgrind"

    @staticmethod
    def programs(source: str, names: list[str]) -> dict[str, str]:
        """The source that each kernel is compiled from."""
        return dict.fromkeys(names, source)

    def __init__(self, source: str) -> None:
        if "cl_khr_fp16" in source:
            raise DeviceError("Oclgrind has no float16; --target webgpu has")
        self.cl = cl = kept("engines").get("opencl") or kept("engines").setdefault(
            "opencl", OpenCL()
        )
        text = ctypes.c_char_p(source.encode())
        self.program = cl.create("clCreateProgramWithSource", cl.context, 1, ctypes.byref(text), 0)
        weakref.finalize(self, cl.call, "clReleaseProgram", self.program)
        try:
            # An optimizer could remove an invalid access, and makes code that Oclgrind lacks.
            cl.call("clBuildProgram", self.program, 0, 0, b"-cl-opt-disable", 0, 0)
        except DeviceError as error:
            said = ctypes.create_string_buffer(1 << 20)
            cl.call("clGetProgramBuildInfo", self.program, cl.device, 0x1183, len(said), said, 0)
            if not (found := re.search(r":(\d+):\d+: error: (.*)", said.value.decode())):
                raise
            raise InvalidKernel(f"is no valid OpenCL: {found[2]}", int(found[1])) from error

    def launch(
        self, name: str, arguments: list[Any], groups: list[int], threads: list[int]
    ) -> None:
        """An argument is a view of a buffer's bytes, or a number of its parameter's type."""
        cl, buffers = self.cl, {}
        kernel = cl.create("clCreateKernel", self.program, name.encode())
        for position, argument in enumerate(arguments):
            value = argument.tobytes() if argument.ndim == 0 else bytes(8)
            if argument.ndim and argument.size:
                at, in_place = argument.ctypes.data, 9  # CL_MEM_READ_WRITE | CL_MEM_USE_HOST_PTR
                if at not in buffers:
                    buffers[at] = cl.create(
                        "clCreateBuffer", cl.context, in_place, argument.size, at
                    )
                value = bytes(buffers[at])
            cl.call("clSetKernelArg", kernel, position, len(value), value)
        sizes = ctypes.c_size_t * 3
        everyone = sizes(*(count * size for count, size in zip(groups, threads, strict=True)))
        cl.call(
            "clEnqueueNDRangeKernel", cl.queue, kernel, 3, 0, everyone, sizes(*threads), 0, 0, 0
        )
        cl.call("clFinish", cl.queue)
        cl.call("clReleaseKernel", kernel)
        for buffer in buffers.values():
            cl.call("clReleaseMemObject", buffer)
        if log := cl.log.read():
            raise first_fault(log)

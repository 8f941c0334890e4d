"""Functions reached in TVM's C++, with no rebuild of TVM.

The table by which C++ unwinds its stack lists every function, even in a stripped library. Each gets
a breakpoint in this process's own copy of the code. The first call notes the function and takes the
breakpoint out, so code that has run before runs at full speed. This needs x86-64 and binutils.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import platform
import re
import signal
import subprocess
import tempfile
from typing import Any

import numpy as np

COMPILERS = ("libtvm_compiler.so", "libtvm.so")
BREAKPOINT = 0xCC
# How GNU's and LLVM's linkers write the table: pairs of 32-bit distances from its own start.
TABLE_FORMAT = bytes([1, 0x1B, 0x03, 0x3B])
SA_SIGINFO = 4

# No Python may run here, since the signal can come while an object is freed or an error is raised.
HANDLER = """
    .globl on_breakpoint, to_original, count, hits
    .protected to_original, count, hits
on_breakpoint:                      # rdx has the saved registers, and 168(rdx) the program counter.
    decq 168(%rdx)
    mov 168(%rdx), %rax             # The function's first byte.
    mov to_original(%rip), %rcx
    movb (%rax,%rcx), %cl
    cmpb $0xCC, %cl
    jne 1f
    ud2                             # This breakpoint is the library's own.
1:  movb %cl, (%rax)
    mov $1, %ecx
    lock xadd %rcx, count(%rip)
    lea hits(%rip), %rdx
    mov %rax, (%rdx,%rcx,8)
    ret
    .bss
to_original: .skip 8
count: .skip 8
hits: .skip 8 << 20
    .section .note.GNU-stack, "", @progbits
"""


class Sigaction(ctypes.Structure):
    _fields_ = (
        ("handler", ctypes.c_void_p),
        ("mask", ctypes.c_byte * 128),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_void_p),
    )


def memory(address: int, count: int, dtype: str = "u1") -> Any:
    size = count * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(address), dtype)


def section(listing: str, name: str) -> list[int]:
    """Its size, its address and its offset in the file."""
    fields = re.findall(rf"{re.escape(name)} +(\w+) +(\w+) +\w+ +(\w+) +2\*\*", listing)[0]
    return [int(field, 16) for field in fields]


def assembled() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        code, library = f"{folder}/handler.o", f"{folder}/handler.so"
        subprocess.run(["as", "-o", code], input=HANDLER, text=True, check=True)
        subprocess.run(["ld", "-shared", "-o", library, code], check=True)
        return ctypes.CDLL(library)


class Breakpoints:
    def __init__(self, library: str) -> None:
        # The loader's handle points at where it has put the library.
        self.base = int(memory(ctypes.CDLL(library)._handle, 1, "i8")[0])
        listing = subprocess.check_output(["objdump", "-hT", library], text=True)
        size, start, offset = section(listing, ".text")
        self.start, table = self.base + start, self.base + section(listing, ".eh_frame_hdr")[1]
        if bytes(memory(table, 4)) != TABLE_FORMAT:
            raise ValueError("the table of functions has another format")
        entries = memory(table + 12, 2 * int(memory(table + 8, 1, "u4")[0]), "i4")
        starts = table + entries[::2].astype("i8")
        # A wheel holds LLVM too, which the linker has put after TVM's own code.
        own = re.findall(r"^(\w+) .* \.text\s.*_ZN3tvm", listing, re.MULTILINE)
        last = self.base + max(int(address, 16) for address in own)
        self.functions = starts[(self.start <= starts) & (starts <= last)]
        self.code = memory(self.start, size)
        self.original = np.memmap(library, mode="r", offset=offset)
        self.handler = assembled()
        self.count = ctypes.c_int64.in_dll(self.handler, "count")
        self.hits = memory(
            ctypes.addressof(ctypes.c_char.in_dll(self.handler, "hits")), 1 << 20, "i8"
        )
        self.taken = 0
        self._install()

    def _install(self) -> None:
        libc = ctypes.CDLL(None, use_errno=True)
        distance = self.original.ctypes.data - self.start
        ctypes.c_int64.in_dll(self.handler, "to_original").value = distance
        action = Sigaction(
            ctypes.cast(self.handler.on_breakpoint, ctypes.c_void_p), flags=SA_SIGINFO
        )
        access = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
        before = self.start % mmap.PAGESIZE
        span = ctypes.c_void_p(self.start - before), ctypes.c_size_t(before + self.code.size)
        if libc.mprotect(*span, access) or libc.sigaction(
            signal.SIGTRAP, ctypes.byref(action), None
        ):
            raise OSError(ctypes.get_errno(), "the code cannot be changed")
        self.code[self.functions - self.start] = BREAKPOINT

    def restart(self) -> None:
        """Sets the breakpoints that have been hit again."""
        self.code[self.hits[: self.count.value] - self.start] = BREAKPOINT
        self.count.value = self.taken = 0

    def take(self) -> list[int]:
        """The place in the library of each function that was entered since the last call."""
        first, self.taken = self.taken, self.count.value
        return list((self.hits[first : self.taken] - self.base).tolist())


def breakpoints(libraries: list[str]) -> Breakpoints | None:
    """Those of TVM's compiler, unless this system or this build does not allow them."""
    compilers = [file for file in libraries if os.path.basename(file) in COMPILERS]
    try:
        return Breakpoints(compilers[0]) if platform.machine() == "x86_64" else None
    except (OSError, ValueError, IndexError, subprocess.SubprocessError):
        return None

"""The protocol: each message is two lengths, a JSON header, and the bytes of its arrays."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import struct
from collections.abc import Sequence
from typing import Any

Message = dict[str, Any]
LENGTHS = struct.Struct("<4sQQ")
MAGIC = b"QFZ1"
F_SETPIPE_SZ = 1031


class Channel:
    """Unbuffered, so that a new process can take over where a dead one stopped."""

    def __init__(self) -> None:
        # TVM prints to stdout and may read stdin, so the protocol moves to descriptors of its own.
        self.requests, self.replies = os.dup(0), os.dup(1)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        with contextlib.suppress(OSError):  # Most replies then need no wait for their reader.
            fcntl.fcntl(self.replies, F_SETPIPE_SZ, 1 << 20)

    def _read(self, count: int) -> bytearray:
        data = bytearray()
        while len(data) < count:
            chunk = os.read(self.requests, min(count - len(data), 1 << 20))
            if not chunk:
                raise EOFError
            data += chunk
        return data

    def receive(self) -> tuple[Message, bytearray]:
        _, header, payload = LENGTHS.unpack(self._read(LENGTHS.size))
        return json.loads(self._read(header)), self._read(payload)

    def send(self, message: Message, arrays: Sequence[Any] = ()) -> None:
        """The arrays are flat. They are not copied, since memory may be short."""
        header = json.dumps(message).encode()
        lengths = LENGTHS.pack(MAGIC, len(header), sum(array.nbytes for array in arrays))
        for part in (lengths + header, *(array.view("u1") for array in arrays)):
            left = memoryview(part)
            while left:
                left = left[os.write(self.replies, left) :]

"""Helpers that a program gets a copy of if it names them: what an emulator finds in a kernel."""


class KernelFault(Exception):
    """What a kernel does, and at which line of its source. `src/oracle/crash` reads the class."""

    def __init__(self, deed: str, line: int = 0, particulars: str = "") -> None:
        super().__init__(deed)
        self.line, self.particulars = line, particulars
        self.kernel = ""


class InvalidAccess(KernelFault):
    """It reads or writes outside a buffer."""


class DataRace(KernelFault):
    """Its threads use one element with no barrier between, or only some of them reach one."""


class UnwrittenElement(KernelFault):
    """An output keeps what was in its memory before."""


class KernelOnHost(KernelFault):
    """Code on the host uses the device's memory."""


class InvalidKernel(KernelFault):
    """No driver would compile or launch it."""

"""Hides a package. TVM imports PyTorch if it can, which takes seconds that ONNX need not pay."""

from __future__ import annotations


class Hidden:
    """A finder for `sys.meta_path`, with which the package seems not to be installed."""

    def __init__(self, package: str) -> None:
        self.package = package
        self.was_missed = False

    def find_spec(self, name: str, _path: object = None, _target: object = None, /) -> None:
        if name == self.package:
            self.was_missed = True
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)

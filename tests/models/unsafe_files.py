"""Writes PyTorch files that are more than data, and some that are not.

Usage: unsafe_files.py relay|relax FOLDER

Each of the former makes the folder or file `marker` in the working directory if it is run.
"""

import io
import json
import os
import sys
import zipfile
from pathlib import Path

import torch
from torch import nn

TOOLCHAIN, FOLDER = sys.argv[1], Path(sys.argv[2])
MARK = "__import__('os').mkdir('marker')"


class Marker:
    def __reduce__(self):
        return os.mkdir, ("marker",)


def edited(name, part, edit):
    with (
        zipfile.ZipFile(FOLDER / "plain.pt2") as old,
        zipfile.ZipFile(FOLDER / "code" / f"{name}.pt2", "w") as new,
    ):
        for member in old.namelist():
            new.writestr(member, edit(old.read(member)) if part in member else old.read(member))


def with_guard(text):
    return json.dumps({**json.loads(text), "guards_code": [f"{MARK} is None"]})


class Writing(nn.Module):
    def forward(self, x):
        torch.save(x, "marker")
        return x + 1


class Saving(nn.Module):
    """Its own names are those of what a file may not call."""

    def __init__(self):
        super().__init__()
        self.save, self.ops = 2, nn.ReLU()

    def forward(self, x):
        return self.ops(x) * self.save


(FOLDER / "code").mkdir()
if TOOLCHAIN == "relay":
    torch.jit.script(Writing()).save(FOLDER / "code/writing.pt")
    torch.jit.script(Saving()).save(FOLDER / "plain.pt")
else:
    batch = [{0: torch.export.Dim("n", max=8)}]
    program = torch.export.export(nn.ReLU(), (torch.zeros(4, 2),), dynamic_shapes=batch)
    torch.export.save(program, FOLDER / "plain.pt2")
    torch.save(Marker(), pickled := io.BytesIO())
    edited("pickle", "sample_inputs", lambda _: pickled.getvalue())
    edited("guard", "models/", with_guard)
    edited("size", "models/", lambda text: text.replace(b"Symbol(", f"{MARK} or Symbol(".encode()))

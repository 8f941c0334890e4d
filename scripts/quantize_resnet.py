"""Quantizes timm's ResNet-18 statically: `quantize_resnet.py FOLDER`, in the relay toolchain.

Reads FOLDER/model.safetensors, and writes qdq.onnx and qoperator.onnx beside it. The toolchain has
neither timm nor safetensors, so the network and the file's layout are spelled out here.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from onnxruntime import quantization
from torch import nn
from torch.nn import functional

SHAPE = (1, 3, 224, 224)


def read_weights(path: Path) -> dict[str, Any]:
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    weights = {}
    for name, entry in json.loads(data[8:start]).items():
        if entry.get("dtype") == "F32":
            begin, end = (start + offset for offset in entry["data_offsets"])
            values = np.frombuffer(data[begin:end], "<f4")
            weights[name] = torch.tensor(values).reshape(entry["shape"])
    return weights


class ResNet18(nn.Module):
    def __init__(self, weights: dict[str, Any]) -> None:
        super().__init__()
        self.weights = weights

    def layer(self, x: Any, conv: str, norm: str, stride: int) -> Any:
        """A convolution with its batch norm folded in."""
        fields = ("running_mean", "running_var", "weight", "bias")
        mean, variance, gain, bias = (self.weights[f"{norm}.{field}"].numpy() for field in fields)
        gain = gain / np.sqrt(variance + 1e-5)
        weight = self.weights[f"{conv}.weight"].numpy() * gain[:, None, None, None]
        folded = torch.from_numpy(weight), torch.from_numpy(bias - mean * gain)
        return functional.conv2d(x, *folded, stride, weight.shape[-1] // 2)

    def forward(self, x: Any) -> Any:
        x = functional.max_pool2d(self.layer(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
        for block in (f"layer{stage}.{i}" for stage in (1, 2, 3, 4) for i in (0, 1)):
            shrinks = f"{block}.downsample.0.weight" in self.weights
            y = self.layer(x, f"{block}.conv1", f"{block}.bn1", 2 if shrinks else 1).relu()
            y = self.layer(y, f"{block}.conv2", f"{block}.bn2", 1)
            if shrinks:
                x = self.layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
            x = (x + y).relu()
        x = functional.adaptive_avg_pool2d(x, 1).flatten(1)
        return functional.linear(x, self.weights["fc.weight"], self.weights["fc.bias"])


class Noise(quantization.CalibrationDataReader):
    """Calibration data of the distribution that `quantfuzz check` seeds its inputs from."""

    def __init__(self) -> None:
        self.images = iter(np.random.RandomState(1).standard_normal((4, *SHAPE)).astype("float32"))

    def get_next(self) -> dict[str, Any] | None:
        return next(({"image": image} for image in self.images), None)


def main(folder: Path) -> None:
    model, source = ResNet18(read_weights(folder / "model.safetensors")), str(folder / "float.onnx")
    torch.onnx.export(model, (torch.zeros(SHAPE),), source, input_names=["image"], opset_version=13)
    for form in (quantization.QuantFormat.QDQ, quantization.QuantFormat.QOperator):
        quantization.quantize_static(
            source,
            folder / f"{form.name.lower()}.onnx",
            Noise(),
            quant_format=form,
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            # With 7-bit weights, ONNX Runtime's sums do not saturate on a CPU without VNNI.
            reduce_range=True,
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))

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


def folded(weights: dict[str, Any], conv: str, norm: str, stride: int) -> Any:
    """A convolution with its batch norm folded in."""
    outputs, inputs, size, _ = weights[f"{conv}.weight"].shape
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2)
    fields = ("running_mean", "running_var", "weight", "bias")
    mean, variance, gain, bias = (weights[f"{norm}.{field}"] for field in fields)
    gain = gain / (variance + 1e-5).sqrt()
    layer.weight.data = weights[f"{conv}.weight"] * gain[:, None, None, None]
    layer.bias.data = bias - mean * gain
    return layer


class Block(nn.Module):
    def __init__(self, weights: dict[str, Any], name: str) -> None:
        super().__init__()
        stride = 2 if f"{name}.downsample.0.weight" in weights else 1
        self.conv1 = folded(weights, f"{name}.conv1", f"{name}.bn1", stride)
        self.conv2 = folded(weights, f"{name}.conv2", f"{name}.bn2", 1)
        self.skip = nn.Identity()
        if stride > 1:
            self.skip = folded(weights, f"{name}.downsample.0", f"{name}.downsample.1", stride)

    def forward(self, x: Any) -> Any:
        return (self.conv2(self.conv1(x).relu()) + self.skip(x)).relu()


def resnet18(weights: dict[str, Any]) -> Any:
    stem = [folded(weights, "conv1", "bn1", 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    blocks = [Block(weights, f"layer{stage}.{i}") for stage in (1, 2, 3, 4) for i in (0, 1)]
    head = nn.Linear(512, 1000)
    head.weight.data, head.bias.data = weights["fc.weight"], weights["fc.bias"]
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)


class Noise(quantization.CalibrationDataReader):
    """Calibration data of the distribution that `quantfuzz check` seeds its inputs from."""

    def __init__(self) -> None:
        self.images = iter(np.random.RandomState(1).standard_normal((4, *SHAPE)).astype("float32"))

    def get_next(self) -> dict[str, Any] | None:
        return next(({"image": image} for image in self.images), None)


def main(folder: Path) -> None:
    model, source = resnet18(read_weights(folder / "model.safetensors")), str(folder / "float.onnx")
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

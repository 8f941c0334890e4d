"""Helpers that a program gets a copy of if it names them: PyTorch models."""

import copy  # noqa: F401 - programs use it.
import io
from typing import Any

import numpy as np
import onnx
import torch
import torch.ao.nn.intrinsic.quantized as nniq  # noqa: F401 - programs use it.
import torch.ao.nn.quantized as nnq
import torch.ao.quantization as tq
import torch.nn.functional as F  # noqa: F401 - programs use it.
from arrays import Runner
from torch import nn
from torch.ao.quantization import quantize_fx


def examples(inputs: list[Any]) -> tuple[Any, ...]:
    return tuple(torch.from_numpy(np.ones(shape, dtype)) for _, dtype, shape in inputs)


def in_pytorch(model: Any) -> Runner:
    def run(*inputs: Any) -> list[Any]:
        outputs = model(*map(torch.tensor, inputs))  # Copies, since a model may write to them.
        outputs = [outputs] if isinstance(outputs, torch.Tensor) else outputs
        return [output.detach().numpy().copy() for output in outputs]  # One may be a buffer.

    return run


def export_onnx(model: Any, inputs: list[Any]) -> Any:
    file, names = io.BytesIO(), [name for name, _, _ in inputs]
    torch.onnx.export(model, examples(inputs), file, input_names=names, dynamo=False)
    return onnx.load_from_string(file.getvalue())


def quantized_weight(q: Any, scale: Any, zero_point: Any) -> Any:
    if isinstance(scale, list):
        scales, zero_points = torch.tensor(scale).double(), torch.tensor(zero_point)
        return torch._make_per_channel_quantized_tensor(torch.tensor(q), scales, zero_points, 0)
    return torch._make_per_tensor_quantized_tensor(torch.tensor(q), scale, zero_point)


def quantized_layer(layer: Any, weight: Any, bias: Any, scale: float, zero_point: int) -> Any:
    layer.set_weight_bias(weight, bias)
    layer.scale, layer.zero_point = scale, zero_point
    return layer


def dynamic_linear(inputs: int, outputs: int, weight: Any, bias: Any) -> Any:
    layer = nnq.dynamic.Linear(inputs, outputs)
    layer.set_weight_bias(weight, bias)
    return layer


class Pinned(tq.FixedQParamsObserver):
    """An observer that reports given parameters, whatever it sees."""

    def __init__(self, scale: Any, zero_point: Any, dtype: Any, **_: Any) -> None:
        per_channel = isinstance(scale, list)
        scheme = torch.per_channel_affine if per_channel else torch.per_tensor_affine
        super().__init__(1.0, 0, dtype, scheme, torch.iinfo(dtype).min, torch.iinfo(dtype).max)
        self.ch_axis = 0 if per_channel else -1
        self.scale = torch.tensor(scale).reshape(-1)
        self.zero_point = torch.tensor(zero_point, dtype=torch.int).reshape(-1)


def float_layer(layer: Any, weight: Any, bias: Any) -> Any:
    """A float layer whose weight `convert` will quantize back to `weight`."""
    layer.weight = nn.Parameter(weight.dequantize())
    layer.bias = None if bias is None else nn.Parameter(bias)
    if weight.qscheme() == torch.per_tensor_affine:
        layer.qparams = weight.q_scale(), weight.q_zero_point()
    else:
        scales, zero_points = weight.q_per_channel_scales(), weight.q_per_channel_zero_points()
        layer.qparams = scales.tolist(), zero_points.tolist()
    return layer


def with_batch_norm(layer: Any) -> list[Any]:
    """A convolution and a batch norm that fold back into `layer`."""
    norm = nn.BatchNorm2d(layer.out_channels, eps=0.25)
    norm.running_var.fill_(3.75)
    for parameter in layer.parameters():
        parameter.data *= 2
    return [layer, norm]


def converted_dynamic_linear(inputs: int, outputs: int, weight: Any, bias: Any) -> Any:
    layer = float_layer(nn.Linear(inputs, outputs), weight, bias)
    pinned = Pinned.with_args(
        scale=layer.qparams[0], zero_point=layer.qparams[1], dtype=torch.qint8
    )
    qconfig = tq.QConfig(activation=tq.default_dynamic_quant_observer, weight=pinned)
    return tq.quantize_dynamic(nn.Sequential(layer), {nn.Linear: qconfig})


def observed(module: Any, scale: float, zero_point: int, fake: bool = False) -> Any:
    """Marks a module for `prepare`, with the scale and zero point that its result is to get."""

    def observer(qparams: Any, dtype: Any) -> Any:
        settings = {"scale": qparams[0], "zero_point": qparams[1], "dtype": dtype}
        if fake:
            return tq.FakeQuantize.with_args(observer=Pinned, **settings)
        return Pinned.with_args(**settings)

    weight = module[0].qparams if isinstance(module, nn.Sequential) else (1.0, 0)
    activation = observer((scale, zero_point), torch.quint8)
    module.qconfig = tq.QConfig(activation, observer(weight, torch.qint8))
    return module


class Call(nn.Module):
    """Makes a function a module, so that it can have a qconfig of its own."""

    def __init__(self, function: Any) -> None:
        super().__init__()
        self.function, self.ops = function, nnq.FloatFunctional()

    def forward(self, *inputs: Any) -> Any:
        return self.function(self.ops, *inputs)


def convert_eager(model: Any, qat: bool) -> Any:
    model.train(qat)
    for name, module in list(model.named_modules()):
        if isinstance(module, nn.Sequential) and len(module) > 1:
            layers = [f"{name}.{i}" for i in range(len(module))]
            (tq.fuse_modules_qat if qat else tq.fuse_modules)(model, layers, inplace=True)
    return tq.convert((tq.prepare_qat if qat else tq.prepare)(model).eval())


def convert_fx(model: Any, inputs: list[Any]) -> Any:
    mapping = tq.QConfigMapping()
    for name, module in model.named_modules():
        if hasattr(module, "qconfig"):
            mapping.set_module_name(name, module.qconfig)
    return quantize_fx.convert_fx(quantize_fx.prepare_fx(model.eval(), mapping, examples(inputs)))

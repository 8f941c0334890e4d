"""Builds the real models of docs/benchmarks.md, each with its inputs: `real_models.py FOLDER`.

It runs in the relax toolchain, with transformers and onnxscript on PYTHONPATH. The float models go
to FOLDER/float, for `--baseline`.
"""

import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from huggingface_hub import hf_hub_download
from onnxruntime import InferenceSession, quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16
from quantize_resnet import Block, read_weights
from torchao.quantization import Int8WeightOnlyConfig, pt2e, quantize_
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86
from transformers import GPT2Model

MINILM = "Xenova/all-MiniLM-L6-v2"
EMBEDDED = "/embeddings/LayerNorm/Add_1_output_0"
FIRST_LAYER = "/encoder/layer.0/output/LayerNorm/Add_1_output_0"
RANDOM = np.random.RandomState(0)


def sentence(length: int) -> dict[str, Any]:
    """Seeded tokens, of which the last quarter is padding."""
    mask = (np.arange(length) < length * 3 // 4).astype("int64")[None]
    tokens = RANDOM.randint(1000, 30000, mask.shape) * mask
    return {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}


def minilm(folder: Path) -> None:
    shutil.copy(hf_hub_download(MINILM, "onnx/model_quantized.onnx"), folder / "minilm.onnx")
    whole = Path(
        shutil.copy(hf_hub_download(MINILM, "onnx/model.onnx"), folder / "float/minilm.onnx")
    )
    (folder / "sentences").mkdir(exist_ok=True)
    for number in range(32):
        np.savez(folder / f"sentences/{number:02}.npz", **sentence(32))
    shutil.copy(folder / "sentences/00.npz", folder / "minilm.npz")

    parts = onnx.utils.Extractor(onnx.shape_inference.infer_shapes(onnx.load(whole)))
    tokens = dict(np.load(folder / "minilm.npz"))
    [hidden] = InferenceSession(
        parts.extract_model(list(tokens), [EMBEDDED]).SerializeToString()
    ).run(None, tokens)
    layer = parts.extract_model([EMBEDDED, "attention_mask"], [FIRST_LAYER])
    onnx.save(layer, folder / "float/minilm-layer.onnx")
    # Blocks of 4-bit codes came with opset 21.
    newer = onnx.version_converter.convert_version(layer, 21)
    newer.ir_version = 10
    quantizer = MatMulNBitsQuantizer(
        newer, block_size=32, quant_format=quantization.QuantFormat.QDQ
    )
    quantizer.process()
    quantizer.model.topological_sort()
    half = convert_float_to_float16(layer, keep_io_types=True)
    sorter = quantization.onnx_model.ONNXModel(half)
    sorter.topological_sort()
    for name, model in [("minilm-int4", quantizer.model.model), ("minilm-float16", half)]:
        onnx.save(model, folder / f"{name}.onnx")
        np.savez(
            folder / f"{name}.npz", **{EMBEDDED: hidden, "attention_mask": tokens["attention_mask"]}
        )


class Hidden(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs_embeds: Any) -> Any:
        return self.model(inputs_embeds=inputs_embeds, use_cache=False).last_hidden_state


def gpt2(folder: Path) -> None:
    model = GPT2Model.from_pretrained("distilbert/distilgpt2", n_layer=1).eval()
    embedded = model.wte(torch.tensor(RANDOM.randint(0, 50000, (1, 16)))).detach()
    exported = torch.onnx.export(Hidden(model).eval(), (embedded,), dynamo=True).model_proto
    # The quantizer transposes weights, and then stumbles on the shapes that were recorded for them.
    del exported.graph.value_info[:]
    onnx.save(exported, folder / "float/gpt2.onnx")
    # With weights of 8 bits, ONNX Runtime saturates on a processor without VNNI.
    quantization.quantize_dynamic(
        folder / "float/gpt2.onnx", folder / "gpt2.onnx", reduce_range=True
    )
    np.savez(folder / "gpt2.npz", inputs_embeds=embedded.numpy())


def resnet(folder: Path) -> None:
    weights = read_weights(Path(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    head = torch.nn.Linear(512, 1000)
    head.weight.data, head.bias.data = weights["fc.weight"], weights["fc.bias"]
    # torchao quantizes linear layers, so these are the two blocks that the classifier follows.
    blocks = [Block(weights, f"layer4.{i}") for i in (0, 1)]
    model = torch.nn.Sequential(
        *blocks, torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), head
    ).eval()
    x = torch.tensor(RANDOM.standard_normal((1, 256, 4, 4)).astype("float32")).relu()
    torch.export.save(torch.export.export(model, (x,)), folder / "float/resnet.pt2")

    quantizer = x86.X86InductorQuantizer().set_global(
        x86.get_default_x86_inductor_quantization_config()
    )
    prepared = prepare_pt2e(torch.export.export(model, (x,)).module(), quantizer)
    prepared(x)
    converted = pt2e.move_exported_model_to_eval(convert_pt2e(prepared))
    quantize_(model, Int8WeightOnlyConfig())
    for name, quantized in [("resnet-pt2e", converted), ("resnet-torchao", model)]:
        program = torch.export.export(quantized, (x,))
        torch.export.save(program, folder / f"{name}.pt2")
        np.savez(folder / f"{name}.npz", **{program.graph_signature.user_inputs[0]: x.numpy()})


if __name__ == "__main__":
    (Path(sys.argv[1]) / "float").mkdir(parents=True, exist_ok=True)
    for build in (minilm, gpt2, resnet):
        if build.__name__ in sys.argv[2:] or not sys.argv[2:]:
            build(Path(sys.argv[1]))

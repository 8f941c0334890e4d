"""Builds the decoders of docs/benchmarks.md, each with its inputs: `decoder_models.py FOLDER`.

It runs in the relax toolchain, with transformers on PYTHONPATH. Each model keeps its first layer.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from onnxruntime.quantization import quantize_dynamic
from torchao.quantization import IntxWeightOnlyConfig, PerGroup, quantize_
from transformers import AutoModelForCausalLM, DynamicCache, WhisperForConditionalGeneration

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = [504, 3575, 282, 4649]


def smollm() -> Any:
    model = AutoModelForCausalLM.from_pretrained(SMOLLM, num_hidden_layers=1, dtype=torch.float32)
    weights = IntxWeightOnlyConfig(torch.int4, granularity=PerGroup(32))
    quantize_(model.model.layers, weights)
    return model.eval()


class WithPast(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Any, keys: Any, values: Any) -> Any:
        cache = DynamicCache()
        cache.update(keys, values, 0)
        logits = self.model(ids, past_key_values=cache).logits
        return logits, cache.layers[0].keys, cache.layers[0].values


def with_dynamic_cache(folder: Path) -> None:
    """The cache is an input and an output, which is empty for the prompt."""
    example = torch.tensor([PROMPT]), torch.zeros(1, 3, 5, 64), torch.zeros(1, 3, 5, 64)
    size = torch.export.Dim.AUTO
    sizes = {1: size}, {2: size}, {2: size}
    program = torch.export.export(WithPast(smollm()), example, dynamic_shapes=sizes)
    torch.export.save(program, folder / "smollm-dynamic.pt2")
    empty = np.zeros((1, 3, 0, 64), "float32")
    np.savez(folder / "smollm-dynamic.npz", ids=[PROMPT], keys=empty, values=empty)


class Decoder(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.decoder, self.head = model.model.decoder, model.proj_out

    def forward(self, ids: Any, audio: Any) -> Any:
        return self.head(self.decoder(ids, torch.ones_like(ids), audio, use_cache=False)[0])


def whisper(folder: Path) -> None:
    model = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny", decoder_layers=1)
    ids, audio = torch.tensor([[50258, 50259, 50359, 50363]]), torch.randn(1, 100, 384)
    floats = folder / "whisper-float.onnx"
    torch.onnx.export(
        Decoder(model).eval(),
        (ids, audio),
        floats,
        input_names=["ids", "audio"],
        output_names=["logits"],
        dynamic_axes={"ids": {1: "tokens"}, "audio": {1: "frames"}},
        dynamo=False,
    )
    quantize_dynamic(floats, folder / "whisper.onnx")
    floats.unlink()
    np.savez(folder / "whisper.npz", ids=ids.numpy(), audio=audio.numpy())


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    for build in (with_dynamic_cache, whisper):
        with torch.no_grad():
            build(Path(sys.argv[1]))

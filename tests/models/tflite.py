"""Writes the small models that tests/e2e/tflite.rs checks: `tflite.py FOLDER`."""

import sys
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

sys.path[0] = str(Path(__file__).parents[2] / "python/prelude")
from tflite_models import lite_bytes, lite_constant, lite_operator, lite_tensor, tflite_model  # noqa: E402

FOLDER, RANDOM = Path(sys.argv[1]), np.random.RandomState(0)
STRIDES = {"strideH": 1, "strideW": 1}
IMAGE = [1, 4, 5, 2]


def write(name, operators, **tensors):
    """A model from `x` to `y`, with a batch that is left open as a converter leaves it."""
    inputs = [("x", None, ["batch", *tensors["x"].shape[1:]])]
    (FOLDER / f"{name}.tflite").write_bytes(tflite_model(operators, tensors, inputs, ["y"]))


def convolution(output):
    options = {"padding": "SAME", "fusedActivationFunction": "RELU6", **STRIDES}
    return lite_operator("CONV_2D", ["x", "w", "b"], [output], "Conv2D", **options)


def layer():
    scales = np.array([0.01, 0.02], "float32")
    return {
        "x": lite_tensor(IMAGE, "int8", 0.05, 3),
        "w": lite_constant(RANDOM.randint(-20, 20, [2, 3, 2, 2]).astype("int8"), scales, [0, 0]),
        "b": lite_constant(np.array([70, -300], "int32"), scales * np.float32(0.05), [0, 0]),
        "y": lite_tensor(IMAGE, "int8", 0.04, -100),
    }


write("right", [convolution("y")], **layer())

window = {"padding": "SAME", "filterHeight": 2, "filterWidth": 2, **STRIDES}
pool = lite_operator("AVERAGE_POOL_2D", ["sums"], ["y"], "Pool2D", **window)
write("pool", [convolution("sums"), pool], sums=lite_tensor(IMAGE, "int8", 0.04, -100), **layer())

# TVM rescales these codes and LiteRT copies them. TFLite does not say which is right.
x, y = lite_tensor([1, 6], "int8", 0.5, 0), lite_tensor([1, 6], "int8", 1.0, 0)
write("unspecified", [lite_operator("MAXIMUM", ["x", "x"], ["y"])], x=x, y=y)

# quantfuzz has no operator for this one.
x, y = lite_tensor(IMAGE, "float32"), lite_tensor(IMAGE, "float32")
write("foreign", [lite_operator("SQUARE", ["x"], ["y"])], x=x, y=y)

relus = [lite_operator("RELU", ["t"], ["y"]), lite_operator("RELU", ["x"], ["t"])]
write("unsorted", relus, x=x, t=lite_tensor(IMAGE, "float32"), y=y)

write("signatures", [lite_operator("RELU", ["x"], ["y"])], x=x, y=y)
model = schema.ModelT.InitFromPackedBuf((FOLDER / "signatures.tflite").read_bytes())
model.subgraphs *= 2
model.signatureDefs = [schema.SignatureDefT(), schema.SignatureDefT()]
for index, signature in enumerate(model.signatureDefs):
    signature.signatureKey, signature.subgraphIndex = ["encode", "decode"][index], index
    signature.inputs = signature.outputs = []
(FOLDER / "signatures.tflite").write_bytes(lite_bytes(model))

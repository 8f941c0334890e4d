"""Writes the models that tests/extended/deployed.rs checks: `deployed.py FOLDER`."""

import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import numpy_helper, parser

sys.path[0] = str(Path(__file__).parents[2] / "python/prelude")
from tflite_models import lite_constant, lite_operator, lite_tensor, tflite_model  # noqa: E402

FOLDER = Path(sys.argv[1])
X = np.array([[0, 1.5, -2, 3]], "float32")
# TVM's cast through float8 turns 0 into 2^-7.
WRONG = "narrow = Cast<to=17>(x)\n wrong = Cast<to=1>(narrow)"


def path(name, **inputs):
    file = FOLDER / name
    file.parent.mkdir(exist_ok=True)
    np.savez(file.with_suffix(".npz"), **inputs)
    return file


def write_onnx(name, text, change=lambda model: None, **inputs):
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> model {text}')
    content = change(model) or model.SerializeToString()
    path(f"{name}.onnx", **inputs).write_bytes(content)


write_onnx(
    "blockers",
    f"""(float[1, 4] x) => (float[1, 4] y, float[1, 4] wrong) <float s = {{0.5}}> {{
        a = Bernoulli(x)
        q = QuantizeLinear<output_dtype=22>(a, s)
        b = DequantizeLinear(q, s)
        {WRONG}
        c = Bernoulli(b)
        y = Relu(c)
    }}""",
    x=X / 3 * (X > 0),
)
write_onnx(
    "onnx/branch",
    f"""(float[1, 4] x, bool flag) => (float[1, 4] y) {{
        y = If<then_branch = outer () => (float[1, 4] a) {{
            a = If<then_branch = inner () => (float[1, 4] b) {{ {WRONG}\n b = Relu(wrong) }},
                   else_branch = other () => (float[1, 4] c) {{ c = Abs(x) }}>(flag)
        }}, else_branch = last () => (float[1, 4] d) {{ d = Neg(x) }}>(flag)
    }}""",
    x=np.stack([X, X]),
    flag=[False, True],
)
write_onnx(
    "onnx/loop",
    f"""(float[1, 4] first) => (float[1, 4] y, float[2, 1, 4] all) <int64 trips = {{2}}> {{
        y, all = Loop<body = body (int64 i, bool go, float[1, 4] x)
                => (bool on, float[1, 4] wrong, float[1, 4] row) {{
            on = Identity(go)\n {WRONG}\n row = Neg(x)
        }}>(trips, , first)
    }}""",
    first=X,
)
write_onnx(
    "onnx/qoperator",
    """(uint8[2, 2] x) => (uint8[2, 2] y) <float s = {0.5}, uint8 z = {3}> {
        y = QLinearMatMul(x, s, z, x, s, z, s, z)
    }""",
    x=np.ones((2, 2), "uint8"),
)
write_onnx(
    "onnx/types",
    """(bfloat16[1, 4] x) => (bfloat16[1, 4] y, seq(float[1, 2]) halves) <int64 two = {2}> {
        y = Add(x, x)
        wide = Cast<to=1>(y)
        halves = SplitToSequence<axis=1>(wide, two)
    }""",
    x=X,
)
write_onnx(
    "decoder",
    """(int64[1, n] ids, float[1, m, 3] past) => (float[1, n, 3] logits, float[1, k, 3] present)
        <float[3, 3] table = {0, 1, 0, 0, 0, 1, 1, 0, 0}> {
        logits = Gather(table, ids)
        present = Concat<axis=1>(past, logits)
    }""",
    ids=[[2, 0]],
    past=np.zeros((1, 0, 3), "float32"),
)


def sparse(model):
    values = numpy_helper.from_array(np.float32([7]), "w")
    places = numpy_helper.from_array(np.int64([2]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, places, [1, 4]))


write_onnx(
    "sparse", "(float[1, 4] x) => (float[1, 4] y) { a = Relu(x)\n y = Add(a, w) }", sparse, x=X
)


def external(model):
    weight = model.graph.initializer[0]
    weight.ClearField("float_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value="blockers.npz")


write_onnx("external", "(float[1] x) => (float[1] y) <float w = {1}> { y = Add(x, w) }", external)


class Cache(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("keys", torch.zeros(3, 4))
        self.register_buffer("scratch", torch.zeros(1, 4))

    def forward(self, x):
        self.scratch[:] = x
        self.keys[1:2] = self.scratch.relu()
        return self.keys.sum(0), None


torch.export.save(torch.export.export(Cache(), (torch.tensor(X),)), path("cache.pt2", x=X))


with zipfile.ZipFile(shutil.copy(FOLDER / "cache.pt2", FOLDER / "compiled.bin"), "a") as archive:
    archive.writestr("cache/data/aotinductor/model/model.so", "")

tensors = {name: lite_tensor([1, 1, 4], "float32") for name in ("x", "y")}
tensors |= {"w": lite_constant(np.eye(4, dtype="float32")), "b": lite_constant(X[0])}
tensors["state"] = lite_tensor([1, 4], "float32")
tensors["state"].isVariable = True
operands, options = ["x", "w", "w", "b", "state"], {"fusedActivationFunction": "TANH"}
rnn = lite_operator("UNIDIRECTIONAL_SEQUENCE_RNN", operands, ["y"], "SequenceRNN", **options)
content = tflite_model([rnn], tensors, [("x", None, [1, 1, 4])], ["y"])
path("rnn.tflite", x=X[None] / 10).write_bytes(content)

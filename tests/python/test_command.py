import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import onnx
from qdq_models import qdq_model


def quantfuzz(*words):
    command = [Path(sys.executable).with_name("quantfuzz"), "--json", *words]
    ran = subprocess.run(command, stdout=subprocess.PIPE)
    return ran.returncode, json.loads(ran.stdout)


def test_check_uses_the_environments_tvm():
    onnx.save(qdq_model("dense")[0], "model.onnx")
    status, result = quantfuzz("check", "model.onnx")
    assert (status, result["verdict"], result["tvm"]) == (0, "match", version("apache-tvm"))


def test_fuzz_runs_the_routes_that_it_can_and_names_what_the_others_need():
    status, result = quantfuzz("fuzz", "--cases=8", "--seed=1", "--jobs=1", "--ops=relu")
    assert (status, result["tested"]) == (int(bool(result["findings"])), {"onnx-relax": "own"})
    assert result["routes"]["onnx-relax"]["compiled"] > 0
    assert "torch-relax needs `pip install torch`" in result["left_out"]
    assert "tflite-relax needs `pip install tflite ai-edge-litert`" in result["left_out"]


def test_a_route_that_is_named_and_cannot_run_is_refused():
    status, result = quantfuzz("fuzz", "--route=onnx-relax,onnx-relay")
    assert status == 2 and "--pinned" in result["error"]
    Path("model.tflite").write_bytes(b"any")
    status, result = quantfuzz("check", "model.tflite")
    assert status == 2 and "pip install tflite" in result["error"]


def test_setup_only_describes_the_environment():
    status, result = quantfuzz("setup")
    assert (status, list(result["toolchains"])) == (0, ["relax"])
    assert Path(result["toolchains"]["relax"]["python"]).parent == Path(sys.executable).parent

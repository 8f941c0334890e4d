import contextlib
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
import quantfuzz
import tvm
from qdq_models import qdq_model
from quantfuzz.testing import assert_legal
from tvm import relax, te

MODEL, X = qdq_model("dense")


def leaking(slope):
    """A build whose ReLU is wrong unless `slope` is 0."""

    def relu(builder, call):
        def kernel(x):
            return te.compute(x.shape, lambda *at: te.max(x[at], x[at] * slope))

        return builder.call_te(kernel, call.args[0])

    def build(mod, target):
        return tvm.compile(relax.transform.LegalizeOps({"relax.nn.relu": relu})(mod), target)

    return build


def descendants(process):
    files = Path(f"/proc/{process}/task").glob("*/children")
    children = [int(child) for file in files for child in file.read_text().split()]
    return {*children, *(later for child in children for later in descendants(child))}


def test_a_result_has_the_commands_keys_and_prints_as_its_table():
    result = assert_legal(MODEL, X)
    assert (result.verdict, result.tvm, result.path) == ("match", tvm.__version__, "dense.onnx")
    assert [layer["op"] for layer in result.layers] == [node.op_type for node in MODEL.graph.node]
    assert "steps off" in str(result) and not hasattr(result, "no_such_key")


def test_a_name_stays_text_in_a_notebook():
    model, x = qdq_model("dense")
    model.graph.node[0].name = "<script>"
    html = quantfuzz.check(model, x)._repr_html_()
    assert "<td>&lt;script&gt;</td>" in html and "<script>" not in html


def test_inputs_may_be_named_ordered_stacked_or_listed():
    given = [{"x": X}, (tvm.runtime.tensor(X),), np.stack([X, -X]), [{"x": X}, (X,), (-X,)], None]
    assert [quantfuzz.check(MODEL, inputs).inputs for inputs in given] == [1, 1, 2, 3, 1]


def test_calls_share_their_processes_and_follow_the_working_directory(tmp_path, monkeypatch):
    quantfuzz.check(MODEL, X)
    before = descendants(os.getpid())
    monkeypatch.chdir(tmp_path)
    onnx.save(MODEL, "-a b.onnx")
    np.save("x.npy", X)
    assert quantfuzz.check("-a b.onnx", Path("x.npy"), passes=["FoldConstant"], strict=False)
    assert len(before) >= 3 and descendants(os.getpid()) == before


def verdict(seed):
    return quantfuzz.check(*qdq_model("dense", seed)).verdict


def test_a_forked_child_and_threads_each_get_their_own_answers():
    quantfuzz.check(MODEL, X)
    with multiprocessing.get_context("fork").Pool(1) as child, ThreadPoolExecutor() as threads:
        forked = child.apply_async(verdict, [1])
        results = threads.map(lambda block: quantfuzz.check(*qdq_model(block)), ["dense", "gated"])
        assert [result.path for result in results] == ["dense.onnx", "gated.onnx"]
        assert forked.get(timeout=100) == "match"


def test_an_edit_to_tvm_is_seen_by_the_next_call(tmp_path):
    shutil.copytree(Path(tvm.__file__).parent, tmp_path / "tvm", copy_function=os.symlink)
    assert quantfuzz.check(MODEL, X, tvm_path=tmp_path)
    importer = tmp_path / "tvm/relax/frontend/onnx/onnx_frontend.py"
    source = importer.read_text()
    importer.unlink()
    importer.write_text(source.replace("relax.op.nn.relu(", "relax.op.abs("))
    assert quantfuzz.check(MODEL, X, tvm_path=tmp_path).blamed_op == "Relu"


def test_bad_input_raises_and_the_next_call_works():
    with pytest.raises(quantfuzz.Error, match="unexpected argument '--no-such-flag'"):
        quantfuzz.check(MODEL, X, no_such_flag=True)
    with pytest.raises(quantfuzz.Error, match="has dtype float64"):
        quantfuzz.check(MODEL, X.astype("float64"))
    with pytest.raises(TypeError, match="not GraphProto"):
        quantfuzz.check(MODEL.graph)
    assert quantfuzz.check(MODEL, X)


def test_a_wrong_build_fails_with_the_guilty_layer_and_leaves_no_trace():
    with pytest.raises(AssertionError, match=r"Relu_6 +Relu +GUILTY"):
        assert_legal(MODEL, X, build=leaking(0.5))
    assert_legal(MODEL, X, build=leaking(0.0))
    assert_legal(MODEL, X)


def test_a_model_that_was_not_judged_does_not_pass():
    def refusing(mod, target):
        raise NotImplementedError("not today")

    with pytest.raises(AssertionError, match="NOT JUDGED"):
        assert_legal(MODEL, X, build=refusing)


def test_a_package_that_the_environment_lacks_is_no_bug_of_tvms():
    result = quantfuzz.check(MODEL, X, passes="MetaSchedule")
    assert result.verdict == "undecided" and "pip install psutil" in result.detail


def test_a_failure_after_a_vain_import_of_torch_keeps_its_own_message():
    def build(mod, target):
        with contextlib.suppress(ImportError):
            import torch  # noqa: F401
        raise NotImplementedError("not today")

    assert "not today" in quantfuzz.check(MODEL, X, build=build).detail


def test_a_minimized_finding_needs_nothing_of_the_callers(tmp_path):
    finding = quantfuzz.minimize(MODEL, X, build=leaking(0.5), out=tmp_path)
    assert (finding.verdict, finding.nodes, finding.exit_status) == ("wrong-result", 1, 1)
    ran = subprocess.run([sys.executable, "-I", Path(finding.dir, "repro.py")], capture_output=True)
    assert ran.returncode == 1 and b"BUG:" in ran.stdout, ran.stderr


def test_an_interrupted_call_ends_its_processes_and_the_next_gets_its_own_answer(tmp_path):
    def stuck(mod, target, mark=str(tmp_path / "begun")):
        Path(mark).touch()
        time.sleep(100)

    def interrupt():
        while not (tmp_path / "begun").exists():
            time.sleep(0.05)
        running.update(descendants(os.getpid()))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    running = set()
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        quantfuzz.check(MODEL, X, build=stuck)
    assert quantfuzz.check(MODEL, X).verdict == "match"
    assert running and not any(os.path.exists(f"/proc/{process}/cwd") for process in running)

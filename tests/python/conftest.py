"""These tests run in the venv of run.sh, which has the wheel, TVM and ONNX, and no PyTorch."""

import os
import socket

import pytest


@pytest.fixture(scope="session", autouse=True)
def nothing_is_downloaded(tmp_path_factory):
    """The cache starts empty, and any download would come to a proxy of ours."""
    cache = tmp_path_factory.mktemp("cache")
    os.chdir(tmp_path_factory.mktemp("elsewhere"))
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        os.environ.update(QUANTFUZZ_CACHE=str(cache), https_proxy=address, http_proxy=address)
        os.environ.update(PIP_TIMEOUT="1", PIP_RETRIES="0", no_proxy="")
        yield
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()
    assert not list(cache.iterdir())

import pytest

from tests.support.toy_model import toy_worker, write_folder
from textgen_runtime.worker.api.text_side import TextSide


@pytest.fixture(scope="session")
def toy_folder(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("toy"))


@pytest.fixture(scope="session")
def tokenizer(toy_folder):
    return TextSide(toy_folder, None, tools=False, reasoning=False).tokenizer


@pytest.fixture
def worker(toy_folder):
    with toy_worker(toy_folder, tools=True, reasoning=True, prefill_chunk=512) as running:
        yield running

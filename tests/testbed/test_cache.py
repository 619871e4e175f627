import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from testbed import cache


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TEXTGEN_TESTBED", str(tmp_path / "cache"))


def test_a_folder_is_built_again_only_when_its_inputs_change(tmp_path):
    pins, builds = tmp_path / "pins.txt", []
    pins.write_text("a==1")
    first = cache.built("env", [pins], builds.append)
    assert cache.built("env", [pins], builds.append) == first
    pins.write_text("a==2")
    second = cache.built("env", [pins], builds.append)
    assert builds == [first, second]
    assert first != second


def test_an_interrupted_build_leaves_nothing_for_the_next():
    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.built("env", [], interrupted)
    folder = cache.built("env", [], lambda folder: (folder / "whole").touch())
    assert (folder / "whole").exists()
    assert not (folder / "half").exists()


def test_many_callers_share_one_build():
    builds, together = [], threading.Barrier(8)

    def build(folder):
        builds.append(folder)
        (folder / "content").write_bytes(bytes(1 << 24))

    def call(_):
        together.wait()
        return (cache.built("env", [], build) / "content").stat().st_size

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(call, range(8))) == {1 << 24}
    assert len(builds) == 1

"""The program around the engine's command, with a stand-in that compiles one file and answers for the runtime too."""

import contextlib
import os
import signal
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from tests.support.ports import reserved_port
from textgen_runtime.engines import compile_cache_program as program
from textgen_runtime.engines import vllm_on_cpu
from textgen_runtime.engines.compile_cache import keeping_cache
from textgen_runtime.engines.launch import Command

ENGINE = """
import os, socket, sys
kernel = os.path.join(os.environ["VLLM_CACHE_ROOT"], "kernel.so")
if not os.path.exists(kernel):
    os.makedirs(os.path.dirname(kernel), exist_ok=True)
    with open(kernel, "w") as file:
        file.write("sound " + os.urandom(4000).hex())
    os.symlink(sys.executable, kernel + ".link")
    print("compiled", flush=True)
if open(kernel).read().startswith("broken") or "CRASHES" in os.environ:
    sys.exit(1)
with socket.create_server(("127.0.0.1", int(os.environ["PORT"]))) as runtime:
    for status in (b"503", b"200"):
        with runtime.accept()[0] as asker:
            asker.recv(4096)
            asker.sendall(b"HTTP/1.0 " + status + b" \\r\\n\\r\\n")
"""
TORCH = """
from types import SimpleNamespace as Has
class Generator: pass
compiler = Has(load_compiled_function=lambda file, f_globals: Has(_artifacts=Has(compiled_fn=lambda: None)))
"""
LOADS = """
import textgen_seeds, torch
print(torch.compiler.load_compiled_function("model", f_globals={})._artifacts.compiled_fn.finalize_loading("config"))
"""


@pytest.fixture
def kept(tmp_path):
    (folder := tmp_path / "kept").mkdir()
    return folder


@pytest.fixture
def start(tmp_path, kept):
    """Runs the engine in the pod of this name until the cache is dealt with, and gives what both have printed."""

    def run(pod, *flags, image="engine:1", **env):
        port, engine = ports.enter_context(reserved_port()), Command((sys.executable, "-ISc", ENGINE), {})
        command = keeping_cache("vllm", engine, image=image, local=str(tmp_path / pod), kept=str(kept), admin_port=port)
        argv = [each.replace("time.sleep(0.5)", "time.sleep(0.01)") for each in (*command.argv, *flags)]
        env |= {"PORT": str(port)}
        with subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
            if process.wait():
                os.killpg(process.pid, signal.SIGKILL)  # as the end of a container does
            return process.stdout.read()

    with contextlib.ExitStack() as ports:
        yield run


def test_a_later_pod_compiles_nothing_and_writes_nothing(start, kept, tmp_path):
    assert "compiled" in start("first")
    (archive,) = kept.iterdir()
    written = archive.stat().st_ino
    assert start("second") == f"textgen: compile cache: restored from {archive.name}\n"
    assert (tmp_path / "second/vllm/kernel.so.link").is_symlink()
    assert start("second") == ""  # Its container has restarted.
    assert [each.stat().st_ino for each in kept.iterdir()] == [written]


def test_replicas_that_start_together_leave_one_whole_archive(start, kept):
    with ThreadPoolExecutor() as pool:
        list(pool.map(start, "abc"))
    assert len(list(kept.iterdir())) == 1
    assert "restored" in start("later")


def test_another_image_or_rank_has_an_archive_of_its_own_and_the_last_used_stay(start, kept):
    start("follower", "--node-rank=1")
    assert "compiled" in start("leader", "--node-rank=0")
    for file in kept.iterdir():
        os.utime(file, (2, 2))
    for name in ("0-older.tar.gz", "0-old.tar.gz", "killed.partial", "writing.partial"):
        (kept / name).touch()
        if name != "writing.partial":
            os.utime(kept / name, (0, 0) if "older" in name else (1, 1))
    assert "compiled" in start("upgraded", image="engine:2")
    left = {file.name for file in kept.iterdir()}
    assert (len(left), {"0-old.tar.gz", "writing.partial"} <= left) == (5, True)
    assert "restored" in start("follower-again", "--node-rank=1")


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-8] + bytes(8)], ids=["cut", "checksum"])
def test_a_damaged_archive_is_replaced(start, kept, damage):
    start("first")
    (archive,) = kept.iterdir()
    archive.write_bytes(damage(archive.read_bytes()))
    said = start("second")
    assert ("cannot use" in said, "compiled" in said) == (True, True)
    assert "restored" in start("third")


def test_a_cache_that_kills_the_engine_is_dropped_at_the_restart_and_replaced(start, kept, tmp_path):
    start("first")
    (archive,) = kept.iterdir()
    (tmp_path / "first/vllm/kernel.so").write_text("broken")
    with tarfile.open(archive, "w:gz") as files:
        files.add(tmp_path / "first", ".")
    assert "restored" in start("second")
    assert "saved" in start("second")
    assert "restored" in start("third")
    assert (tmp_path / "third/vllm/kernel.so").read_text().startswith("sound")


def test_an_engine_that_never_serves_keeps_nothing(start, kept):
    assert "compiled" in start("first", CRASHES="1")
    assert not list(kept.iterdir())


def test_a_volume_that_takes_nothing_costs_only_the_cache(start, kept):
    kept.rmdir()
    said = start("first")
    assert ("compiled" in said, "not saved" in said) == (True, True)


def test_a_variable_that_is_set_keeps_its_value(start, tmp_path):
    start("first", VLLM_CACHE_ROOT=str(tmp_path / "own"))
    assert (tmp_path / "own/kernel.so").exists()


def test_the_cache_leaves_half_of_the_free_space(kept, tmp_path, monkeypatch):
    (local := tmp_path / "local").mkdir()
    (local / "kernel.so").write_bytes(bytes(2**20))
    monkeypatch.setattr(program.shutil, "disk_usage", lambda _: SimpleNamespace(free=2**21 - 2))
    with pytest.raises(OSError, match="half of the volume's free space"):
        program._save(local, kept / "0-key.tar.gz", "0")
    assert not list(kept.iterdir())


def test_files_that_change_while_they_are_packed_are_packed_again(kept, tmp_path, monkeypatch):
    (local := tmp_path / "local").mkdir()
    (lock := local / "lock").touch()
    monkeypatch.setattr(program.os, "fsync", lambda _: lock.unlink(missing_ok=True))
    monkeypatch.setattr(program.time, "sleep", lambda _: None)
    program._save(local, kept / "0-key.tar.gz", "0")
    with tarfile.open(kept / "0-key.tar.gz") as files:
        assert files.getnames() == ["."]


def test_vllm_on_a_cpu_finds_the_method_that_it_calls_on_what_it_has_loaded(tmp_path):
    (tmp_path / "torch.py").write_text(TORCH)
    (tmp_path / "engine.py").write_text(LOADS)
    command = [sys.executable, *vllm_on_cpu.running("engine", 1, keeps_cache=True)]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == "None\n"

"""Cache and prompt files must survive a killed process, a full disk and concurrent writers."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from hailo_lab import LabError, Prompt
from hailo_lab.backends.snapshot_store import SnapshotStore
from hailo_lab.routing.embedding import Embedder
from hailo_lab.runtime.hub import build_file_once

BUILD_SCRIPT = """
import os, sys, time
from pathlib import Path
from hailo_lab.runtime.hub import build_file_once

def build(temporary_path):
    print("building", flush=True)
    temporary_path.write_text("half")
    if sys.argv[2] == "crash":
        os._exit(9)
    time.sleep(0.5)
    temporary_path.write_text("whole")

assert build_file_once(Path(sys.argv[1]), build).read_text() == "whole"
"""


def start_build(target, mode):
    return subprocess.Popen([sys.executable, "-c", BUILD_SCRIPT, target, mode], stdout=subprocess.PIPE, text=True)


@pytest.mark.slow
def test_killed_build_leaves_no_file_and_concurrent_builds_run_once(tmp_path):
    target = tmp_path / "model.gguf"
    start_build(target, "crash").communicate()
    assert not target.exists()
    processes = [start_build(target, "finish"), start_build(target, "finish")]
    assert "".join(process.communicate()[0] for process in processes) == "building\n"
    assert [process.returncode for process in processes] == [0, 0]
    assert not list(tmp_path.glob("*.part"))


def raise_disk_full(*_, **__):
    raise OSError(28, "No space left on device")


def test_full_disk_raises_and_preserves_the_existing_file(tmp_path, monkeypatch):
    with pytest.raises(LabError, match="No space left"):
        build_file_once(tmp_path / "model.gguf", raise_disk_full)
    Prompt(system="Old.").save(tmp_path / "prompt.yaml")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(LabError, match="No space left"):
        Prompt(system="New.").save(tmp_path / "prompt.yaml")
    assert Prompt.load(tmp_path / "prompt.yaml").system == "Old."


def make_writer(size):
    return lambda path: bool(path.write_bytes(b"x" * size))


def test_snapshots_are_keyed_by_runtime_and_prefix_and_bounded(tmp_path):
    snapshots = SnapshotStore(tmp_path, "v1", limit_mb=1)
    for mtime, prefix in enumerate("abc"):
        snapshots.save(prefix, make_writer(400_000))
        os.utime(max(tmp_path.iterdir(), key=lambda path: path.stat().st_mtime), (mtime, mtime))
    assert [snapshots.load(prefix, Path.exists) for prefix in "abc"] == [False, True, True]
    assert not SnapshotStore(tmp_path, "v2", 1).load("c", Path.exists)


def test_unwritable_cache_is_a_cache_miss(tmp_path, caplog):
    (tmp_path / "file").touch()
    snapshots = SnapshotStore(tmp_path / "file" / "contexts", "v1", 1)
    snapshots.save("a", make_writer(10))
    assert not snapshots.load("a", Path.exists)
    assert "not cached" in caplog.text


@pytest.mark.parametrize(
    "corrupt", [lambda data: data[:300], lambda data: b"", lambda data: data[:100] + b"\xff" * 200 + data[300:]]
)
def test_damaged_embeddings_are_a_cache_miss(tmp_path, corrupt):
    before = Embedder(tmp_path).embed_persistent(("a lamp",))
    (tmp_path / "embeddings.npz").write_bytes(corrupt((tmp_path / "embeddings.npz").read_bytes()))
    assert (Embedder(tmp_path).embed_persistent(("a lamp",)) == before).all()


def test_version_1_prompt_file_loads_completely(tmp_path):
    text = "version: 1.0\r\nSystem: Sé breve.\r\nexamples:\r\n  fan:\r\n  - {say: fan on, arguments: {state: on}}\r\n"
    (tmp_path / "prompt.yaml").write_bytes(text.encode("utf-8-sig"))
    prompt = Prompt.load(tmp_path / "prompt.yaml")
    assert (prompt.system, prompt.examples["fan"][0].arguments) == ("Sé breve.", {"state": "on"})
    prompt.save(tmp_path / "again.yaml")
    assert Prompt.load(tmp_path / "again.yaml").model_dump() == prompt.model_dump()


@pytest.mark.parametrize(("text", "cause"), [("version: 3", "version 3"), ("sytem: x", "sytem"), ("a: [", "line 1")])
def test_invalid_prompt_file_error_gives_the_cause(tmp_path, text, cause):
    (tmp_path / "prompt.yaml").write_text(text)
    with pytest.raises(LabError, match=cause):
        Prompt.load(tmp_path / "prompt.yaml")


@pytest.mark.slow
def test_routing_starts_no_telemetry(tmp_path):
    from huggingface_hub.constants import HF_HUB_CACHE

    code = "from pathlib import Path; from hailo_lab.routing.embedding import Embedder; Embedder(Path()).embed('a')"
    inherited = {name: value for name, value in os.environ.items() if name not in ("ORT_DISABLE_TELEMETRY", "CI")}
    env = inherited | {"XDG_CACHE_HOME": str(tmp_path), "HF_HUB_CACHE": HF_HUB_CACHE}
    subprocess.run([sys.executable, "-c", code], env=env, cwd=tmp_path, check=True)
    assert not list(tmp_path.rglob("*onnxruntime*"))

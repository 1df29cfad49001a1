"""YAML parsing and atomic file writes."""

import os
import signal
import stat
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hailo_lab.errors import InputError
from hailo_lab.evals import load_cases
from hailo_lab.runtime import files, yaml_format
from hailo_lab.runtime.yaml_format import parse_yaml


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("led:\n  tint: #0a84ff\n  on: true", "tint"),
        ("é💡: 1\napi_key:   #Hunter22", "api_key"),
        ("token: &Hunter22", "token"),
        ("palette:\n- red\n- #Hunter22", "palette"),
        ("- say: Post it to #Hunter22 now", "say"),
        ("- {led: {tint: #Hunter22}}\n- b", "tint"),
        ("{a: 1, tint: #Hunter22\n}", "tint"),
    ],
)
def test_a_value_that_yaml_would_drop_is_refused_by_key(text, key):
    with pytest.raises(InputError, match=f"line \\d.*'{key}'.*Quote") as caught:
        parse_yaml(text, "a.yaml")
    assert "Hunter" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a: # unset", {"a": None}),
        ("a: #section\n  b: 1", {"a": {"b": 1}}),
        ("a: 80 #default", {"a": 80}),
        ("a: fast # default\nb: slow  #default", {"a": "fast", "b": "slow"}),
        ("a: '#0a84ff' #blue\nb: C#", {"a": "#0a84ff", "b": "C#"}),
        ("a:\n#b: 1", {"a": None}),
        ("a: |\n  b: #1\n", {"a": "b: #1\n"}),
        (
            "a: &x {b: 1, c: 1}\nd: &y {<<: *x, c: 2}\ne: {<<: *y}",
            {"a": {"b": 1, "c": 1}, "d": {"b": 1, "c": 2}, "e": {"b": 1, "c": 2}},
        ),
        ("[on, 1e3, 0x10, 1:30, =, ~]", ["on", 1000.0, 16, "1:30", "=", None]),
    ],
)
def test_comments_and_aliases_are_still_read(text, expected):
    assert parse_yaml(text, "a.yaml") == expected


@pytest.mark.parametrize(
    "text",
    [
        "k0: &k0 [x, x]\n" + "".join(f"k{n + 1}: &k{n + 1} [*k{n}, *k{n}, *k{n}]\n" for n in range(40)),
        "k0: &k0 {a: 1}\n" + "".join(f"k{n + 1}: &k{n + 1} {{<<: [*k{n}, *k{n}]}}\n" for n in range(60)),
        f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 5000}]",
        "&a [*a]",
    ],
    ids=["lists", "merges", "long text", "recursive"],
)
def test_aliases_that_expand_beyond_the_limit_are_refused(text):
    with pytest.raises(InputError, match="alias"):
        parse_yaml(text, "a.yaml")


def test_deep_nesting_is_refused():
    with pytest.raises(InputError, match="nested too deeply"):
        parse_yaml("- " * 100_000, "a.yaml")


@pytest.mark.parametrize("prefix", ["", "cases:\n"])
def test_too_many_cases_are_refused_before_the_rest_of_the_file_is_parsed(tmp_path, prefix):
    (tmp_path / "a.yaml").write_text(prefix + "- {say: Hi, calls: []}\n" * 21_000 + "- : : ] not YAML")
    with pytest.raises(InputError, match="limit of 20,000"):
        load_cases(tmp_path / "a.yaml")


TEXT = st.text() | st.text("#&*:-_ .+0179ex<=~\n\x85\u2028\ufeff", max_size=6)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT


@given(st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=10))
def test_written_yaml_reads_back_unchanged(data):
    assert parse_yaml(yaml_format.dump_yaml(data), "a.yaml") == data


def test_data_that_could_not_be_opened_is_not_saved(tmp_path, monkeypatch):
    monkeypatch.setattr(yaml_format, "MAX_VALUES", 10)
    with pytest.raises(InputError, match="limit"):
        yaml_format.dump_yaml(list(range(20)))
    with pytest.raises(InputError, match="limit"):
        files.write_text(tmp_path / "a.json", "x" * (files.MAX_FILE_BYTES + 1))
    assert list(tmp_path.iterdir()) == []


def test_a_version_may_be_spelled_as_a_decimal():
    for version in (1, 1.0, "1", " 1.00", "01", 2.0):
        files.check_version(version, 2, "a.yaml")
    for version in (0, 2, 1.1, 10, True, None):
        with pytest.raises(InputError, match="format version"):
            files.check_version(version, 1, "a.yaml")


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o755])
def test_saving_keeps_the_mode_and_the_symlink(tmp_path, mode):
    target, link = tmp_path / "store" / "a.txt", tmp_path / "link.txt"
    files.write_text(target, "old")
    target.chmod(mode)
    link.symlink_to("store/a.txt")
    files.write_text(link, "new")
    assert (link.is_symlink(), target.read_text(), stat.S_IMODE(target.stat().st_mode)) == (True, "new", mode)


def test_saving_does_not_replace_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="not a regular file"):
        files.write_text(tmp_path / "pipe", "new")
    assert (tmp_path / "pipe").is_fifo()


@pytest.mark.slow
def test_sigterm_during_a_save_leaves_only_the_old_file(tmp_path):
    (tmp_path / "a.txt").write_text("old")
    script = """
import os, pathlib, signal
from hailo_lab.runtime import files
os.fsync = lambda _: signal.raise_signal(signal.SIGTERM)
files.write_text(pathlib.Path("a.txt"), "new")
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == -signal.SIGTERM
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a.txt": "old"}

import getpass
import grp
import os
import re
import socket
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import fake_hailo_platform
import fake_servers
import pytest
from fake_models import ScriptedTokenModel
from fake_pi import FAN_PWM_DEVICE, PI_4_PWM_DEVICE, FakePi, encode_frame
from typer.testing import CliRunner

from hailo_lab import hailo_device
from hailo_lab.apps.cli import cli, doctor_exercise, doctor_hailo, doctor_model
from hailo_lab.errors import InputError, ModelError
from hailo_lab.events import Route
from hailo_lab.hardware import board
from hailo_lab.voice import devices


@pytest.fixture(autouse=True)
def isolate_machine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HAILO_LAB_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("COLUMNS", "1000")
    monkeypatch.setattr(board, "ROOT", tmp_path / "laptop")
    monkeypatch.setattr(hailo_device, "ROOT", tmp_path / "laptop")
    monkeypatch.setattr(doctor_exercise, "sleep", lambda seconds: None)
    fake_sounddevice = SimpleNamespace(
        query_devices=lambda kind: {"name": f"USB {kind}", "default_samplerate": 48000.0}
    )
    monkeypatch.setitem(sys.modules, "sounddevice", fake_sounddevice)
    monkeypatch.setattr(devices, "require_voice_extra", lambda: None)


@pytest.fixture
def hailo(tmp_path, monkeypatch):
    return fake_hailo_platform.install_fake_platform(
        monkeypatch, tmp_path, model=ScriptedTokenModel(lambda request: "servo(30)")
    )


@pytest.fixture
def pi(tmp_path, monkeypatch, hailo):
    return FakePi(tmp_path / "pi").install(monkeypatch)


def run_doctor(*arguments, stdin_text=""):
    """Run `doctor`, and return its exit code and the report's lines by name."""
    result = CliRunner().invoke(cli, ["doctor", *arguments], input=stdin_text, catch_exceptions=False)
    print(result.stdout)
    lines = re.findall(r"^(ok|note|FIX) +(.{15})(.*)", result.stdout, re.M)
    return result.exit_code, {name.strip(): f"{status} {text}" for status, name, text in lines}


def test_a_laptop_needs_no_hailo_and_no_pi(tmp_path):
    exit_code, report = run_doctor()
    assert exit_code == 0
    assert report["Model"].startswith("ok embedded")
    assert report["Microphone"] == "ok USB input"
    assert {report[name][:4] for name in ("Hailo device", "Hailo runtime", "LED and servo")} == {"note"}
    assert not (tmp_path / "cache").exists()


def test_missing_required_components_are_marked_fix():
    exit_code, report = run_doctor("--model", "hailo", "--hardware", "real")
    assert exit_code == 1
    assert re.match("FIX .*apt install hailo-h10-all", report["Hailo runtime"])
    assert re.match("FIX .*download depends on the HailoRT version", report["HEFs"])
    assert re.match("FIX .*needs a Raspberry Pi", report["LED and servo"])


def test_unknown_model_and_unwritable_cache_are_marked_fix(tmp_path):
    assert re.match("FIX .*ollama:", run_doctor("--model", "olama")[1]["Model"])
    (tmp_path / "cache").touch()
    assert re.match("FIX .*HAILO_LAB_CACHE_DIR", run_doctor()[1]["Cache"])


def test_mismatched_runtime_is_reported(tmp_path, monkeypatch):
    (tmp_path / "hailo_platform.py").write_text("raise ImportError('libhailort.so.5.1.1: cannot open shared object')")
    monkeypatch.syspath_prepend(tmp_path)
    exit_code, report = run_doctor("--model", "hailo")
    assert exit_code == 1
    assert re.match(r"FIX .*installed but mismatched.*libhailort\.so", report["Hailo runtime"])


def test_checks_on_a_configured_pi_drive_no_device(pi, hailo):
    exit_code, report = run_doctor("--hardware", "real")
    assert exit_code == 0
    assert "Raspberry Pi 5" in report["System"]
    assert report["Hailo runtime"] == "ok HailoRT 5.1.1"
    assert re.match(r"ok Qwen2\.5-1\.5B-Instruct .*Whisper-Base", report["HEFs"])
    assert report["PWM (servo)"] == "ok GPIO 18 on pwmchip0, channel 2; -90° is 2000 µs and 90° is 1000 µs"
    assert (pi.frames, pi.writes, hailo.prompts) == ([], [], [])


def test_unconfigured_pi_reports_every_fix_in_one_run(tmp_path, monkeypatch, hailo):
    (FakePi(tmp_path / "pi", chips={0: FAN_PWM_DEVICE}).install(monkeypatch).root / "dev/spidev0.0").unlink()
    monkeypatch.setattr(grp, "getgrall", lambda: [grp.struct_group(("gpio", "x", 997, []))])
    monkeypatch.setattr(os, "getgroups", lambda: [997])
    exit_code, report = run_doctor("--hardware", "real")
    assert exit_code == 1
    assert "do_spi 0" in report["SPI (LED)"] and "dtoverlay=pwm-2chan" in report["PWM (servo)"]
    assert "usermod -aG spi $USER" in report["Groups"]
    assert run_doctor()[0] == 0


@pytest.mark.parametrize(("config_text", "status"), [("#core_freq_min=500\n", "FIX"), ("core_freq_min=500\n", "ok")])
def test_a_pi_4_needs_a_fixed_core_clock(tmp_path, monkeypatch, hailo, config_text, status):
    pi = FakePi(tmp_path / "pi", chips={0: PI_4_PWM_DEVICE}, model="Raspberry Pi 4 Model B Rev 1.4").install(
        monkeypatch
    )
    pi.write_file("boot/firmware/config.txt", config_text)
    assert re.match(f"{status} .*core_freq_min=500", run_doctor("--hardware", "real")[1]["SPI clock"])


def test_a_command_is_never_split_across_lines(monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    assert "`sudo apt install hailo-h10-all`" in CliRunner().invoke(cli, ["doctor"]).stdout


def test_server_check_lists_models_and_hides_the_api_key(monkeypatch):
    monkeypatch.setenv("HAILO_LAB_API_KEY", "s3cret-key")
    answers = [(200, {"data": [{"id": "tiny"}]})] * 2 + [(401, {"error": "bad key s3cret-key"})]
    with fake_servers.run_server(lambda path, body: answers.pop(0)) as server:
        monkeypatch.setenv("HAILO_LAB_BASE_URL", server.url)
        assert re.match("ok .*has: tiny", run_doctor("--model", "openai")[1]["Model"])
        assert re.match("FIX .*Load huge there", run_doctor("--model", "openai:huge")[1]["Model"])
        exit_code, report = run_doctor("--model", "openai")
    assert exit_code == 1 and "s3cret" not in str(report)


@pytest.mark.parametrize(
    ("model", "pattern"),
    [
        ("openai:qwen2.5", "FIX "),
        ("openai:tiny", r"ok \S+\. "),
        ("ollama:qwen2.5", "ok .*will be pulled"),
        ("ollama:tiny", r"ok \S+\. "),
        ("hailo-ollama:qwen2.5", r"ok \S+\. "),
    ],
)
def test_untagged_model_name_is_matched_by_its_backend_rules(monkeypatch, model, pattern):
    models = [{"id": name, "name": name} for name in ("qwen2.5:1.5b", "tiny:latest")]
    with fake_servers.run_server(lambda path, body: (200, {"data": models, "models": models})) as server:
        monkeypatch.setenv("HAILO_LAB_BASE_URL", server.url)
        assert re.match(pattern, run_doctor("--model", model)[1]["Model"])


def test_exercise_runs_the_model_snapshot_led_and_servo(pi, hailo):
    exit_code, report = run_doctor("--exercise", "--hardware", "real", stdin_text="y\ny\ny\n")
    assert exit_code == 0
    assert re.match(r"ok .*'servo\(30\)'.* 0 of them cached", report["Forced call"])
    assert re.match(r"ok .* \d{3} of them cached", report["Snapshot"])
    assert (hailo.load_count, hailo.llms, hailo.devices) == (1, [], [])
    assert pi.frames[1:5] == [
        encode_frame(51, 0, 0),
        encode_frame(0, 51, 0),
        encode_frame(0, 0, 51),
        encode_frame(0, 0, 0),
    ]
    pulses = [value // 1000 for path, value in pi.writes if path.endswith("duty_cycle") and value]
    assert (pulses, pi.pulse_ns) == ([1500, 1333, 1666, 1500], 0)


@pytest.mark.parametrize("stdin_text", ["y\nn\n", "y\n\n", ""])
def test_exercise_moves_the_servo_only_on_a_yes(pi, stdin_text):
    report = run_doctor("--exercise", "--hardware", "real", stdin_text=stdin_text)[1]
    assert report["Servo"] == "note Not moved."
    assert not any(value for path, value in pi.writes if path.endswith(("duty_cycle", "enable")))


def test_exercise_continues_after_a_failure(pi, hailo):
    hailo.model.reply = lambda request: "servo(7)"
    exit_code, report = run_doctor("--exercise", "--hardware", "real", stdin_text="n\ny\nn\n")
    assert exit_code == 1
    assert re.match(r"FIX .*servo\(7\)", report["Forced call"])
    assert re.match("FIX .*DIN", report["LED"]) and re.match("FIX .*servo_reverse", report["Servo"])


def test_exercise_drives_no_device_in_simulator_mode(pi):
    exit_code, report = run_doctor("--exercise")
    assert (exit_code, pi.frames, pi.writes) == (0, [], [])
    assert "--hardware real" in report["Devices"]


def test_exercise_routes_a_request_with_the_reranker(pi, tmp_path, monkeypatch):
    (tmp_path / "tool_bell.py").write_text("open('executed', 'w').close()")
    monkeypatch.setenv("HAILO_LAB_TOOLS", "tool_bell.py")
    exit_code, report = run_doctor("--exercise")
    assert exit_code == 0
    assert re.match(r"ok .*'Turn the servo to 30 degrees\.'.*relevance", report["Reranker"])
    assert not (tmp_path / "executed").exists()


@pytest.mark.parametrize("result", [ModelError("The weights are damaged."), [Route("Turn", reason="it needs no tool")]])
def test_exercise_reports_a_failing_reranker_unless_model_only(pi, monkeypatch, result):
    monkeypatch.setattr("hailo_lab.agent.Agent.route", Mock(side_effect=[result]))
    exit_code, report = run_doctor("--exercise")
    assert exit_code == 1 and re.match("FIX .*(damaged|Expected the servo tool)", report["Reranker"])
    assert report["Forced call"].startswith("ok")
    exit_code, report = run_doctor("--exercise", "--model-only")
    assert exit_code == 0 and report["Reranker"].startswith("note")


@pytest.fixture
def timed_hailo(hailo, monkeypatch):
    """A fake device that can count, and whose simulated clock times the checks."""
    hailo.model.reply = lambda request: ", ".join("1234567890" * 3) if "Count" in request else "servo(30)"
    for module in (doctor_hailo, doctor_model):
        monkeypatch.setattr(module, "perf_counter", lambda: hailo.seconds)
    return hailo


def write_report(*arguments, **options):
    """Run `doctor --report`, and return the file's lines by name."""
    run_doctor("--report", "report.txt", *arguments, **options)
    text = Path("report.txt").read_text()
    assert text.endswith("Complete.\n")
    return {
        name.strip(): f"{status} {detail}"
        for status, name, detail in re.findall(r"^(ok|note|FIX) +(.{15})(.*)", text, re.M)
    }


@pytest.mark.slow
def test_report_has_versions_assumptions_rates_and_an_eval_and_moves_nothing(pi, timed_hailo):
    pi.write_file("sys/module/hailo1x_pci/version", "5.1.1\n")
    report = write_report("--hardware", "real")
    assert [name for name, text in report.items() if text.startswith("FIX")] == []
    assert report["Hailo driver"] == "ok hailo1x_pci 5.1.1" and "onnxruntime" in report["Libraries"]
    assert {report[name][:2] for name in doctor_hailo.PROBES} == {"ok"}
    reading_rate, generation_rate = (float(report[name].split()[1]) for name in ("Reading rate", "Generation"))
    assert reading_rate == pytest.approx(fake_hailo_platform.PASS_TOKENS / fake_hailo_platform.PASS_SECONDS, rel=0.12)
    assert generation_rate == pytest.approx(1 / fake_hailo_platform.STEP_SECONDS, abs=0.1)
    assert re.match(r"ok \d of 7 right in assisted mode", report["Eval: plain"])
    assert (pi.frames, pi.writes, timed_hailo.llms, timed_hailo.devices) == ([], [], [], [])


@pytest.mark.slow
def test_report_records_each_wrong_assumption_and_continues(pi, timed_hailo, monkeypatch):
    monkeypatch.setattr(fake_hailo_platform, "PASS_TOKENS", 128)
    monkeypatch.setattr(fake_hailo_platform.LLM, "save_context", Mock(side_effect=AttributeError("no snapshots")))
    monkeypatch.setattr(
        fake_hailo_platform.LLM,
        "set_generation_recovery_sequence",
        lambda llm, text: setattr(llm, "recovery", llm.tokenize("<|im_end|>")),
    )
    report = write_report("--exercise", "--hardware", "real", stdin_text="y\nn\n")
    assert [name for name in doctor_hailo.PROBES if report[name].startswith("FIX")] == [
        "Token limit",
        "Prefill width",
        "Snapshot cost",
    ]
    assert "AttributeError: no snapshots" in report["Snapshot cost"]
    assert report["LED"].startswith("ok") and report["Servo"] == "note Not moved."


def test_report_holds_no_secret_or_identifying_name(tmp_path, monkeypatch, hailo):
    home = tmp_path / "odd place"
    home.mkdir()
    variables = {"HOME": home, "HAILO_LAB_CACHE_DIR": home / "cache", "HF_TOKEN": "hf_Zx81kQpL02mmA7"}
    variables |= {"HAILO_LAB_API_KEY": "opensesame", "HAILO_LAB_PASSWORD": "swordfish"}
    variables["HAILO_LAB_BASE_URL"] = "http://carol:letmein@nas.invalid:8000"
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(getpass, "getuser", lambda: "marisol")
    monkeypatch.setattr(socket, "gethostname", lambda: "shedpi.lan")
    monkeypatch.setattr(
        sys.modules["sounddevice"],
        "query_devices",
        lambda kind: {"name": "Quentin's headset", "default_samplerate": 48000.0},
    )
    message = f"Marisol@shedpi failed: {' '.join(map(str, variables.values()))} /home/dmitri/x nas.invalid https://proxy.invalid/a"
    monkeypatch.setattr(fake_hailo_platform.LLM, "__init__", Mock(side_effect=RuntimeError(message)))
    report = write_report()
    assert report["Load"].startswith("FIX RuntimeError: <user>@<host> failed") and report["Cache"].startswith(
        "ok ~/cache"
    )
    assert report["Generation"] == report["Greedy"] == "note Not checked: the model did not load."
    private_words = "odd|zx81|opensesame|swordfish|carol|letmein|invalid|marisol|shedpi|quentin|dmitri"
    assert re.findall(private_words, Path("report.txt").read_text().lower()) == []


def test_interrupted_report_keeps_the_finished_checks(hailo, monkeypatch):
    monkeypatch.setattr(doctor_exercise, "_route_request", Mock(side_effect=KeyboardInterrupt))
    assert run_doctor("--report", "report.txt")[0] != 0
    assert re.search("HailoRT 5.1.1.*Incomplete: the check after Hailo driver", Path("report.txt").read_text(), re.S)


@pytest.mark.parametrize("path", ["notes.txt", "notes.txt/report.txt", "."])
def test_report_path_is_checked_before_the_model_loads(hailo, path):
    Path("notes.txt").write_text("My notes")
    with pytest.raises(InputError, match="Choose another path"):
        run_doctor("--report", path)
    assert (Path("notes.txt").read_text(), hailo.prompts) == ("My notes", [])

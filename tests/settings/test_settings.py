import json
import logging
import os
import re
from pathlib import Path

import pytest

from hailo_lab.apps.cli import logs
from hailo_lab.errors import InputError
from hailo_lab.registry import open_registry
from hailo_lab.settings import Settings, load_settings

TOOLY_CONFIG = {
    "server": {"port": "9090", "host": "localhost", "read_timeout": "30s", "static_dir": "./web"},
    "ollama": {
        "base_url": "http://localhost:11434",
        "default_model": "qwen2.5:1.5b",
        "available_models": ["llama3.2", "qwen2.5:1.5b"],
        "timeout": "1m30s",
        "max_iterations": 4,
        "system_prompt": "Réponds vite.",
    },
    "tools": {"config_file": "tools.json", "default_timeout": "500ms"},
    "logging": {"level": "warn", "format": "json"},
}


@pytest.fixture(autouse=True)
def isolate_directories(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("hailo_lab.settings.trust.user_data_path", lambda *_, **__: tmp_path / "data")


def write_config(name, data, **options):
    path = Path(name).absolute()
    path.parent.mkdir(exist_ok=True)
    path.write_text(data if isinstance(data, str) else json.dumps(data, indent=1, ensure_ascii=False), **options)
    return path


@pytest.mark.parametrize("name", ["tooly.json", "config.json", "config/tooly.json"])
def test_a_tooly_config_is_found_and_selects_ollama(name):
    tools = write_config("tools.json", {"tools": []})
    write_config(name, TOOLY_CONFIG, encoding="utf-8-sig", newline="\r\n")
    settings = load_settings(confirm_trust=lambda question: True)
    assert (settings.model, settings.models) == ("ollama:qwen2.5:1.5b", ["ollama:llama3.2", "ollama:qwen2.5:1.5b"])
    assert (settings.host, settings.port, settings.base_url) == ("localhost", 9090, "http://localhost:11434")
    assert (settings.model_timeout, settings.tool_timeout, settings.max_iterations) == (90, 0.5, 4)
    assert (settings.system_prompt, settings.tools) == ("Réponds vite.", [tools])
    assert (settings.log_level, settings.log_format) == ("warning", "json")


def test_an_argument_overrides_a_variable_which_overrides_the_file(monkeypatch):
    write_config("hailo_lab.yaml", "port: 1\nled_count: 1\nthreads: 1\n")
    monkeypatch.setenv("HAILO_LAB_PORT", "2")
    monkeypatch.setenv("HAILO_LAB_LED_COUNT", "2")
    monkeypatch.setenv("HAILO_LAB_THREADS", "")
    settings = load_settings(port=3, led_count=None)
    assert (settings.port, settings.led_count, settings.threads) == (3, 2, 1)
    assert load_settings({"port": 4}).port == 4
    assert load_settings(settings, threads=5).model_dump() == settings.model_dump() | {"threads": 5}


@pytest.mark.parametrize("variable", ["TOOLY_CONFIG", "HAILO_LAB_CONFIG"])
def test_a_named_file_overrides_a_discovered_file(monkeypatch, variable):
    write_config("tooly.json", {"server": {"port": "1"}})
    monkeypatch.setenv(variable, str(write_config("b.json", {"server": {"port": "2"}})))
    assert load_settings().port == 2
    assert load_settings(write_config("c.json", {"server": {"port": "3"}})).port == 3
    monkeypatch.setenv(variable, "absent.json")
    with pytest.raises(InputError, match=r"Cannot read absent\.json"):
        load_settings()


@pytest.mark.parametrize("text", ['{"server": {"port": "x", "host": "db"}, "model": "resnet"}', "[1]", "{oops", ""])
def test_an_unrelated_config_json_is_ignored(text):
    write_config("config.json", text)
    assert load_settings() == Settings()


def test_unused_keys_are_reported_once(caplog):
    path = write_config("tooly.json", TOOLY_CONFIG | {"led_cuont": 3})
    load_settings(path), load_settings(path)
    (message,) = caplog.messages
    assert "server.read_timeout, server.static_dir, led_cuont (did you mean led_count?)" in message


def test_keys_are_normalized_and_paths_are_relative_to_the_file():
    text = """
Model: {Name: embedded, timeout: 5}

hardware:
  mode: Real
  servo: {min-angle: -30, reverse: on}
tools: my\\tools
password: 123456
"""
    settings = load_settings(write_config("site/lab.yaml", text))
    assert (settings.model, settings.model_timeout, settings.hardware) == ("embedded", 5, "real")
    assert (settings.servo_min_angle, settings.servo_reverse) == (-30, True)
    assert settings.tools == [Path("site/my/tools").absolute()]
    assert settings.password.get_secret_value() == "123456"
    assert "123456" not in repr(settings)


def test_a_key_in_the_wrong_section_is_not_misread(caplog):
    assert load_settings({"model": {"port": 11434}, "voice": {"model": "tiny"}}) == Settings()
    assert "does not use model.port, voice.model" in caplog.text


def test_list_variables_are_split(monkeypatch):
    monkeypatch.setenv("HAILO_LAB_MODELS", "ollama:a, ollama:b")
    monkeypatch.setenv("HAILO_LAB_TOOLS", f"one{os.pathsep}two.json")
    settings = load_settings()
    assert (settings.model, settings.models) == ("ollama:a", ["ollama:a", "ollama:b"])
    assert settings.tools == [Path("one"), Path("two.json")]


def test_a_model_override_is_added_to_models():
    assert load_settings(write_config("tooly.json", TOOLY_CONFIG), model="embedded").models[0] == "embedded"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"server": {"port": "eighty"}}, "tooly.json: server.port: Input should be a valid integer"),
        ({"ollama": {"timeout": "soon"}}, 'tooly.json: ollama.timeout: Write a duration such as "500ms"'),
        ({"ollama": {"default_model": "a", "available_models": ["b"]}}, "default_model: ollama:a is not among"),
        ({"servo_min_angle": 50, "servo_max_angle": 10}, "servo_min_angle must be below servo_max_angle"),
        ('{\n"server": {,}}', "tooly.json, line 2, column 12"),
        ("[]", "not a config file"),
    ],
)
def test_an_error_names_the_file_and_key(data, message):
    write_config("tooly.json", data)
    with pytest.raises(InputError, match=re.escape(message)):
        load_settings()


@pytest.mark.parametrize("text", ["007123", "0000", "12_34", "+4412", "01.50", "2026-02-30", "1_", "-_"])
def test_unquoted_digits_stay_as_written(text):
    assert load_settings(write_config("a.yaml", f"password: {text}")).password.get_secret_value() == text


def test_numeric_strings_are_valid_for_numeric_settings():
    text = "{servo_min_angle: -045, servo_max_angle: +45, port: 08080, cache_limit_mb: 1_000, tool_timeout: 1_200}"
    numbers = {
        "servo_min_angle": -45,
        "servo_max_angle": 45,
        "port": 8080,
        "cache_limit_mb": 1000,
        "tool_timeout": 1200,
    }
    assert load_settings(write_config("a.yaml", text)) == Settings(**numbers)


@pytest.mark.parametrize(
    "value",
    [
        "Hunter22x\npassword: Hunter33x",
        "*Hunter22x",
        "!Hunter22x",
        "!Hunter22!x",
        "!!int Hunter22x",
        "!!bool Hunter22x",
    ],
)
def test_a_yaml_error_omits_the_value(value):
    with pytest.raises(InputError, match=r"a\.yaml.*uote") as caught:
        load_settings(write_config("a.yaml", f"password: {value}"))
    assert "hunter" not in str(caught.value).lower()


def test_an_error_names_the_invalid_variable(monkeypatch):
    monkeypatch.setenv("HAILO_LAB_HARDWARE", "pi")
    with pytest.raises(InputError, match=r"HAILO_LAB_HARDWARE: .*'simulator' or 'real'"):
        load_settings()


@pytest.mark.parametrize(("builtin_tools", "expected_names"), [("[Servo]", ["servo", "fan"]), ("[]", ["fan"])])
def test_a_file_chooses_among_the_built_in_tools(builtin_tools, expected_names):
    Path("tool_fan.py").write_text('description = "Fan."\ndef run(input): pass')
    Path("hailo_lab.yaml").write_text(f"tools:\n  paths: [tool_fan.py]\n  builtin: {builtin_tools}\n")
    assert open_registry(None, None, load_settings("hailo_lab.yaml")).names == expected_names


def test_every_setting_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "settings.md").read_text(encoding="utf-8")
    assert [name for name in Settings.model_fields if f"`{name}`" not in page] == []


@pytest.fixture
def log():
    root = logging.getLogger()
    before = root.handlers[:], root.level
    yield logging.getLogger("hailo_lab.test")
    root.handlers, root.level = before
    logging.getLogger("hailo_lab").setLevel(logging.NOTSET)


def test_json_logs_respect_the_level(log, capsys):
    logs.configure_logging(Settings())
    logs.configure_logging(Settings(log_level="info", log_format="json"))
    log.debug("unseen"), log.info("seen %s", 1), logging.getLogger("urllib3").info("unseen")
    line = json.loads(capsys.readouterr().err)
    assert line.pop("time")
    assert line == {"level": "INFO", "logger": "hailo_lab.test", "message": "seen 1"}


def test_logs_escape_control_characters(log, capsys):
    logs.configure_logging(Settings(), debug=True)
    log.debug("a\nERROR \x1b[2Jé")
    assert capsys.readouterr().err.endswith(" DEBUG a\\nERROR \\x1b[2Jé\n")

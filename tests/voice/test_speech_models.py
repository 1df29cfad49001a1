"""Speech synthesized by Piper and transcribed by Whisper, on the CPU and on the fake Hailo."""

import re
import sys

import fake_hailo_platform
import numpy as np
import pytest
import voice as benchmark
from fake_sounddevice import FakeSoundDevice, make_silence, requires_voice_extra

from hailo_lab import Lab, voice
from hailo_lab.apps.cli import voice_chat
from hailo_lab.errors import HardwareError, InputError, ModelError
from hailo_lab.evals import load_cases
from hailo_lab.hailo_device import open_device
from hailo_lab.settings import load_settings
from hailo_lab.testing import ScriptedModel
from hailo_lab.voice.audio import SAMPLE_RATE

pytestmark = [requires_voice_extra, pytest.mark.model]

SETTINGS = load_settings(whisper_model="base")
COMMAND = "Move the servo to 27 degrees."


def split_words(text):
    return re.findall(r"\w+", text.lower())


@pytest.fixture(scope="module")
def command_audio():
    return voice.synthesize_speech(COMMAND, SETTINGS)


@pytest.fixture
def board(monkeypatch, tmp_path):
    voice.unload_whisper()
    yield fake_hailo_platform.install_fake_platform(monkeypatch, tmp_path, transcript=" Lamp on.<|endoftext|>")
    voice.unload_whisper()


def test_spoken_commands_meet_the_accuracy_target():
    cases = load_cases(benchmark.CASES_PATH)
    with Lab(config=SETTINGS) as lab:
        outcomes = [benchmark.run_case(lab, case, voice_name) for voice_name in benchmark.VOICES for case in cases]
    failures = [outcome for outcome in outcomes if outcome.mismatches]
    assert len(cases) >= 30
    assert 1 - len(failures) / len(outcomes) >= benchmark.MIN_ACCURACY, failures


def test_speech_is_repeatable_and_displays_as_a_player(command_audio):
    assert voice.synthesize_speech(f"**{COMMAND}**", SETTINGS).wav() == command_audio.wav()
    assert command_audio._repr_html_().startswith('<audio controls src="data:audio/wav;base64,UklGR')


def test_brackets_are_not_parsed_as_phonemes(command_audio):
    assert voice.synthesize_speech(f"[[{COMMAND}]]", SETTINGS).wav() == command_audio.wav()


@pytest.mark.parametrize(
    ("name", "rate", "channels"), [("a.wav", 8_000, 1), ("a.mp3", 44_100, 2), ("a.ogg", 48_000, 4)]
)
def test_a_quiet_noisy_file_with_long_silences_is_transcribed(command_audio, tmp_path, name, rate, channels):
    import soundfile
    import soxr

    samples = soxr.resample(
        np.concatenate([make_silence(4), command_audio.samples, make_silence(6)]) / 32768, command_audio.rate, rate
    )
    noise = np.random.default_rng(0).normal(0, 0.01, (len(samples), channels))
    soundfile.write(tmp_path / name, (samples[:, None] + noise) / 20, rate)
    assert split_words(voice.transcribe_speech(tmp_path / name, SETTINGS)) == split_words(COMMAND)


def test_speech_longer_than_the_window_is_fully_transcribed(command_audio):
    second_sentence = voice.synthesize_speech("Then make the light yellow.", SETTINGS)
    samples = np.concatenate([command_audio.samples, make_silence(35), second_sentence.samples])
    transcript = split_words(voice.transcribe_speech((command_audio.rate, samples), SETTINGS))
    assert transcript[:7] == split_words(f"{COMMAND} Then") and transcript[-1] == "yellow"


def test_repeated_words_cause_a_retry_with_the_full_window(command_audio):
    assert split_words(voice.transcribe_speech(command_audio, load_settings(whisper_model="tiny"))).count("27") == 1


def test_a_corrupt_converted_model_is_rebuilt(command_audio, tmp_path):
    settings = load_settings(whisper_model="tiny", cache_dir=tmp_path)
    voice.unload_whisper()
    transcript = voice.transcribe_speech(command_audio, settings)
    (converted,) = tmp_path.glob("models/*.zip")
    converted.write_bytes(converted.read_bytes()[:1000])
    voice.unload_whisper()
    assert voice.transcribe_speech(command_audio, settings) == transcript and "27" in transcript


def test_an_unknown_language_error_lists_valid_codes(command_audio):
    with pytest.raises(InputError, match="en, de or fr"):
        voice.transcribe_speech(command_audio, load_settings(SETTINGS, language="klingon"))


def test_recording_stops_after_speech_or_on_timeout(command_audio, monkeypatch):
    samples = np.concatenate([command_audio.samples, make_silence(1.5)])
    FakeSoundDevice(monkeypatch, [(command_audio.rate, samples), (command_audio.rate, make_silence(9))])
    assert split_words(voice.transcribe_speech(None, SETTINGS)) == split_words(COMMAND)
    assert voice.transcribe_speech(None, SETTINGS) == ""


def test_a_microphone_that_stops_sending_samples_raises(monkeypatch):
    FakeSoundDevice(monkeypatch, [(8_000, make_silence(1, 8_000))])
    with pytest.raises(HardwareError, match="sent no samples"):
        voice.transcribe_speech(None, SETTINGS)


@pytest.mark.parametrize("tts", [True, False])
def test_push_to_talk_runs_the_spoken_command(command_audio, monkeypatch, capsys, tts):
    recordings = [(8_000, make_silence(1, 8_000)), (8_000, make_silence(125, 8_000)), command_audio]
    sound_device = FakeSoundDevice(monkeypatch, recordings, ("input", "output") if tts else ("input",))

    def generate_input_lines():
        yield from [""] * 6
        assert not tts or sound_device.playback_started.wait(30)
        yield "/exit"

    monkeypatch.setattr("builtins.input", lambda _, lines=generate_input_lines(): next(lines))  # noqa: B008
    model = ScriptedModel('servo("absolute", 27)', "Say: Done.")
    with Lab(model, config=SETTINGS) as lab:
        lab.prompt.model_only = True
        voice_chat.run_voice_chat(lab, tts=tts, debug=False)
        assert lab.servo.angle == 27
    output = capsys.readouterr().err
    assert "no speech" in output and "120 seconds" in output and output.count("heard: Move the servo") == 1
    assert bool(sound_device.played_blocks) == tts


def test_hailo_whisper_shares_the_device_and_frees_it(command_audio, board):
    with open_device():
        assert voice.transcribe_speech(command_audio, load_settings(language="de")) == "Lamp on."
        assert len(board.devices) == 1 and board.transcription_requests[0][1] == "de"
    voice.unload_whisper()
    assert board.devices == []


def test_closing_the_lab_frees_the_device(command_audio, board):
    with Lab(ScriptedModel("Hi.")) as lab:
        assert lab.listen(command_audio) == "Lamp on."
    assert board.devices == []


def test_long_speech_is_split_between_words_for_the_hailo(command_audio, board):
    voice.transcribe_speech((command_audio.rate, np.tile(command_audio.samples, 11)), load_settings())
    segments = [samples for samples, _ in board.transcription_requests]
    assert len(segments) >= 3 and all(len(segment) <= 10 * SAMPLE_RATE for segment in segments)
    assert sum(map(len, segments)) / SAMPLE_RATE > 11 * command_audio.seconds - 1.5
    assert all(np.abs(segment[-160:]).max() < 0.1 for segment in segments)


@pytest.mark.parametrize("caption", ["[BLANK_AUDIO]", " (coughs) ...", "♪♪"])
def test_non_speech_captions_are_removed(command_audio, board, caption):
    board.transcript = caption
    assert voice.transcribe_speech(command_audio, load_settings()) == "" and board.transcription_requests


def test_a_busy_hailo_raises_only_if_selected_explicitly(command_audio, board, caplog):
    sys.modules["hailo_platform"].VDevice()
    with pytest.raises(ModelError, match="busy"):
        voice.transcribe_speech(command_audio, load_settings(whisper_model="hailo"))
    assert split_words(voice.transcribe_speech(command_audio, load_settings())) == split_words(COMMAND)
    assert "runs on the CPU" in caplog.text


def test_whisper_uses_the_cpu_with_hailo_ollama(command_audio, board):
    transcript = voice.transcribe_speech(command_audio, load_settings(model="hailo-ollama:qwen2:1.5b"))
    assert split_words(transcript) == split_words(COMMAND)
    assert board.devices == []

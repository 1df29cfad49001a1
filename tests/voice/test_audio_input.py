"""Audio loading, input validation, noise rejection and sentence splitting. No test loads a speech model."""

import builtins
import subprocess
import sys

import numpy as np
import pytest
from fake_sounddevice import FakeSoundDevice, make_silence, requires_voice_extra
from hypothesis import given, settings
from hypothesis import strategies as st

from hailo_lab import voice
from hailo_lab.errors import HardwareError, InputError, ModelError
from hailo_lab.settings import load_settings
from hailo_lab.voice.audio import SAMPLE_RATE, load_samples
from hailo_lab.voice.sentences import MAX_SENTENCE_LENGTH


@pytest.fixture
def invalid_settings():
    """Return settings with which loading any speech model fails."""
    return load_settings(whisper_model="no such model", voice="no such voice")


def make_tone(rate, frequency=440):
    return np.sin(2 * np.pi * frequency * np.arange(rate) / rate)


def assert_matches_tone(samples):
    assert samples.dtype == np.float32 and samples.shape == (SAMPLE_RATE,)
    assert np.abs(samples - 0.9 * make_tone(SAMPLE_RATE))[200:-200].max() < 0.03


@requires_voice_extra
@pytest.mark.parametrize("rate", [8_000, 16_000, 22_050, 44_100, 192_000])
@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x / 500,
        lambda x: x.tolist(),
        lambda x: (x * 30_000).astype(np.int16),
        lambda x: (x * 2e9).astype(np.int32),
        lambda x: (x * 120 + 128).astype(np.uint8),
        lambda x: np.stack([x, 0 * x], axis=1),
        lambda x: np.stack([x] * 6),
    ],
)
def test_any_rate_dtype_and_channel_layout_loads_as_the_same_samples(rate, convert):
    assert_matches_tone(load_samples((rate, convert(make_tone(rate)))))


@requires_voice_extra
@pytest.mark.parametrize(("name", "subtype"), [("a.wav", "PCM_24"), ("é b.WAV", "FLOAT"), ("a.flac", "PCM_16")])
def test_audio_files_load_as_16_khz_mono(tmp_path, name, subtype):
    import soundfile

    soundfile.write(tmp_path / name, np.stack([make_tone(44_100) / 2] * 2, axis=1), 44_100, subtype)
    assert_matches_tone(load_samples(str(tmp_path / name)))


@requires_voice_extra
@pytest.mark.parametrize(
    ("audio", "expected_message"),
    [
        (np.zeros(9), "rate, samples"),
        (b"RIFF", "rate, samples"),
        ((np.zeros(9), 16_000), "rate, samples"),
        ((16_000, ["a"]), "rate, samples"),
        ((44.1, np.zeros(9)), "in Hz"),
        ((16_000, [0, np.nan]), "NaN"),
        ((16_000, np.broadcast_to(0.0, 10**11)), "120 seconds"),
        ("missing.wav", "Check the path"),
        (__file__, "not WAV"),
    ],
)
def test_invalid_audio_is_rejected(invalid_settings, audio, expected_message):
    with pytest.raises(InputError, match=expected_message):
        voice.transcribe_speech(audio, invalid_settings)


@requires_voice_extra
def test_a_file_over_the_duration_limit_is_rejected(invalid_settings, tmp_path):
    (tmp_path / "long.wav").write_bytes(voice.Audio(8_000, make_silence(121, 8_000)).wav())
    with pytest.raises(InputError, match="120 seconds"):
        voice.transcribe_speech(tmp_path / "long.wav", invalid_settings)


def make_noises():
    white_noise = np.random.default_rng(0).normal(size=3 * SAMPLE_RATE)
    indexes = np.arange(len(white_noise))
    return {
        "nothing": white_noise[:0],
        "one sample": white_noise[:1],
        "silence": 0 * white_noise,
        "hiss": white_noise / 1000,
        "rumble": np.cumsum(white_noise),
        "mains hum": np.tile(make_tone(SAMPLE_RATE, 50) + make_tone(SAMPLE_RATE, 150) / 2, 3) + white_noise / 50,
        "beeps": np.tile(make_tone(SAMPLE_RATE, 880), 3) * (indexes % 8000 < 3000),
        "claps": white_noise * np.exp(-(indexes % 6000) / 400),
    }


@requires_voice_extra
@pytest.mark.parametrize("kind", make_noises())
def test_silence_and_noise_never_reach_whisper(invalid_settings, kind):
    assert voice.transcribe_speech((SAMPLE_RATE, make_noises()[kind]), invalid_settings) == ""


@requires_voice_extra
def test_a_missing_device_error_names_the_fix(invalid_settings, monkeypatch):
    FakeSoundDevice(monkeypatch, devices=())
    with pytest.raises(HardwareError, match=r"microphone.*Plug one in"):
        voice.transcribe_speech(None, invalid_settings)
    with pytest.raises(HardwareError, match="--no-tts"):
        voice.Speaker(invalid_settings)


@requires_voice_extra
def test_a_missing_portaudio_error_names_the_package(invalid_settings, monkeypatch):
    def import_without_portaudio(name, *args, original_import=builtins.__import__, **options):
        if name == "sounddevice":
            raise OSError("PortAudio library not found")
        return original_import(name, *args, **options)

    monkeypatch.setattr(builtins, "__import__", import_without_portaudio)
    with pytest.raises(HardwareError, match="apt install libportaudio2"):
        voice.transcribe_speech(None, invalid_settings)


def test_a_missing_extra_error_names_the_install_command(invalid_settings, monkeypatch):
    monkeypatch.setitem(sys.modules, "piper_tts", None)
    assert not voice.is_installed()
    for call in (
        lambda: voice.synthesize_speech("Hi", invalid_settings),
        lambda: voice.transcribe_speech("a.wav", invalid_settings),
    ):
        with pytest.raises(ModelError, match=r"\[voice\]"):
            call()


@pytest.mark.slow
def test_importing_loads_no_speech_library():
    code = (
        "import sys, hailo_lab.voice as v; print(sorted({*v.dependencies.LIBRARIES, 'onnxruntime'} & {*sys.modules}))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@requires_voice_extra
def test_an_invalid_model_or_voice_error_names_the_fix(invalid_settings, tmp_path):
    with pytest.raises(InputError, match="tiny, base"):
        voice.preload_models(invalid_settings)
    with pytest.raises(InputError, match="en_US-ljspeech-medium"):
        voice.synthesize_speech("Hi", invalid_settings)
    for name in ("v.onnx", "v.onnx.json", "config.json", "model.safetensors"):
        (tmp_path / name).write_text("{}")
    with pytest.raises(ModelError, match="not a valid Piper voice"):
        voice.synthesize_speech("Hi", load_settings(voice=str(tmp_path / "v.onnx")))
    directory_settings = load_settings(whisper_model=str(tmp_path), cache_dir=tmp_path)
    with pytest.raises(InputError, match=r"lacks generation_config\.json"):
        voice.preload_models(directory_settings)
    for name in ("generation_config", "preprocessor_config", "tokenizer"):
        (tmp_path / f"{name}.json").write_text("{}")
    with pytest.raises(ModelError, match="as a Whisper model"):
        voice.preload_models(directory_settings)


@requires_voice_extra
@pytest.mark.parametrize("text", [" ", "a" * 4001])
def test_empty_or_long_text_is_refused(invalid_settings, text):
    with pytest.raises(InputError, match="from 1 to 4000"):
        voice.synthesize_speech(text, invalid_settings)


def split_sentences(chunks):
    sentences = voice.SentenceSplitter()
    return [sentence for chunk in chunks for sentence in sentences.add_text(chunk)] + sentences.flush_buffer()


def test_abbreviations_and_decimals_do_not_end_a_sentence():
    expected = [
        "It is 3.5 °C in St. Ives, U.K. today.",
        'She said "Go!"',
        "1. The arm is at 40.",
        "Why?",
        "好。",
        "End",
    ]
    assert split_sentences("{} {}\n{} ... {} {}{}".format(*expected)) == expected


@pytest.mark.slow
@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from([".", " ", "\n", "Dr", "1", "!", '"', "word " * 40, "x" * 299]) | st.text(max_size=2)))
def test_sentences_do_not_depend_on_chunking_and_lose_no_word(chunks):
    text, sentences = "".join(chunks), split_sentences(chunks)
    assert sentences == split_sentences([text])
    assert all(len(sentence) <= MAX_SENTENCE_LENGTH for sentence in sentences)
    assert list(filter(str.isalnum, "".join(sentences))) == list(filter(str.isalnum, text))

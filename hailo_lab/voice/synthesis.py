"""Text to speech with Piper."""

import json
import re
import threading
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from hailo_lab.errors import InputError, ModelError
from hailo_lab.runtime.files import read_text
from hailo_lab.runtime.hub import fetch_hub_file
from hailo_lab.settings import Settings
from hailo_lab.voice.audio import Audio
from hailo_lab.voice.dependencies import require_voice_extra
from hailo_lab.voice.normalization import normalize_text
from hailo_lab.voice.sentences import SentenceSplitter

DEFAULT_VOICE = "en_US-ljspeech-medium"
MAX_TEXT_LENGTH = 4_000

_lock = threading.Lock()


def synthesize_speech(text: object, settings: Settings) -> Audio:
    """Synthesize `str(text)` with `settings.voice`. The output is deterministic."""
    require_voice_extra()
    from piper_tts import SynthesisConfig

    text = str(text)
    if not text.strip() or len(text) > MAX_TEXT_LENGTH:
        raise InputError(f"text must have from 1 to {MAX_TEXT_LENGTH} characters; got {len(text.strip())}.")
    with _lock:
        voice = _load_voice(settings.voice or DEFAULT_VOICE)
    # Piper's sampling noise occasionally makes a word unintelligible.
    synthesis_config = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    silence = np.zeros(voice.config.sample_rate // 10, np.int16)
    parts = [silence]
    for sentence in SentenceSplitter().add_text(text + "\n"):
        for chunk in voice.synthesize(normalize_text(sentence), synthesis_config):
            parts += [chunk.audio_int16_array, silence]
    return Audio(voice.config.sample_rate, np.concatenate(parts))


@lru_cache(maxsize=2)
def _load_voice(name: str) -> Any:
    import onnxruntime
    from piper_tts import PiperConfig, PiperVoice

    if match := re.fullmatch(r"(([a-z]{2,3})_[A-Z]{2})-(\w+)-(x_low|low|medium|high)", name):
        stem = f"{match[2]}/{match[1]}/{match[3]}/{match[4]}/{name}.onnx"
        config_path, model_path = (fetch_hub_file("rhasspy/piper-voices", stem + suffix) for suffix in (".json", ""))
    elif (model_path := Path(name).expanduser()).is_file():
        config_path = Path(f"{model_path}.json")
    else:
        raise InputError(f"Unknown voice {name!r}: expected a name such as {DEFAULT_VOICE}, or an .onnx file.")
    options, config_text = onnxruntime.SessionOptions(), read_text(config_path)
    # The language model runs concurrently, so idle threads must not spin.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        session = onnxruntime.InferenceSession(model_path, options, providers=["CPUExecutionProvider"])
        return PiperVoice(session=session, config=PiperConfig.from_dict(json.loads(config_text)))
    except Exception as error:  # onnxruntime's errors share no base class.
        raise ModelError(f"{model_path} or its .json is not a valid Piper voice. Download both again.") from error

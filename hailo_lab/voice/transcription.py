"""Speech to text with Whisper, on a Hailo if one is available and otherwise on the CPU."""

import atexit
import logging
import re
import threading
from typing import TYPE_CHECKING

from hailo_lab import hailo_device
from hailo_lab.errors import ModelError
from hailo_lab.settings import Settings
from hailo_lab.voice.activity import VoiceActivityDetector
from hailo_lab.voice.audio import AudioSource, load_samples
from hailo_lab.voice.dependencies import require_voice_extra
from hailo_lab.voice.devices import get_device_name, record_microphone
from hailo_lab.voice.whisper_hailo import HailoWhisper

if TYPE_CHECKING:
    from hailo_lab.voice.whisper_cpu import CpuWhisper

type Whisper = CpuWhisper | HailoWhisper

DEFAULT_MODEL = "base"
# Whisper writes captions for non-speech sounds, such as "[BLANK_AUDIO]" or "(coughs)".
_CAPTION = re.compile(r"\[[^\]]*\]|\([A-Za-z ]*\)|[♪♫]")

_lock = threading.RLock()
_loaded_models: dict[str | None, Whisper] = {}


def transcribe_speech(audio: AudioSource | None, settings: Settings) -> str:
    """Transcribe a file, `(rate, samples)`, or the microphone if `audio` is None. Return "" if it has no speech."""
    require_voice_extra()
    if audio is None:
        get_device_name("input")  # A missing microphone is reported before any download.
        load_whisper(settings)
        with record_microphone() as recording:
            recording.wait_for_speech_end()
        audio = recording.audio
    samples, detector = load_samples(audio), VoiceActivityDetector()
    detector.add_samples(samples)
    if not detector.speech_indexes:
        return ""
    with _lock:
        model = load_whisper(settings)
        segments = detector.iterate_segments(model.max_segment_seconds)
        transcript = " ".join(model.transcribe_samples(samples[segment], settings.language) for segment in segments)
    text = " ".join(_CAPTION.sub(" ", transcript).split())
    return text if any(map(str.isalnum, text)) else ""


def load_whisper(settings: Settings) -> Whisper:
    """Return the model that `settings.whisper_model` names. It stays loaded until `unload_whisper` is called."""
    require_voice_extra()
    with _lock:
        if settings.whisper_model not in _loaded_models:
            _loaded_models[settings.whisper_model] = _create_whisper(settings)
        return _loaded_models[settings.whisper_model]


@atexit.register
def unload_whisper() -> None:
    """Unload Whisper, so that it does not hold the Hailo device. The next `transcribe_speech` loads it again."""
    with _lock:
        while _loaded_models:
            if isinstance(model := _loaded_models.popitem()[1], HailoWhisper):
                model.close()


def _create_whisper(settings: Settings) -> Whisper:
    name = settings.whisper_model or ""
    scheme, _, hef_name = name.partition(":")
    if scheme.lower() == "hailo" or name.lower().endswith(".hef"):
        return HailoWhisper(hef_name if scheme.lower() == "hailo" else name, settings.cache_dir)
    # hailo-ollama is a separate process that needs exclusive access to the device.
    if not name and hailo_device.device_present() and not (settings.model or "").startswith("hailo-ollama"):
        try:
            return HailoWhisper("", settings.cache_dir)
        except ModelError as error:
            logging.getLogger(__name__).warning("Whisper runs on the CPU instead of the Hailo. %s", error)
    from hailo_lab.voice.whisper_cpu import CpuWhisper

    return CpuWhisper(name or DEFAULT_MODEL, settings)

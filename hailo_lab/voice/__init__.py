"""Speech to text and text to speech. The `voice` extra is needed to use this package, but not to import it."""

from hailo_lab.settings import Settings
from hailo_lab.voice.audio import Audio
from hailo_lab.voice.dependencies import is_installed
from hailo_lab.voice.sentences import SentenceSplitter
from hailo_lab.voice.speaker import Speaker
from hailo_lab.voice.synthesis import synthesize_speech
from hailo_lab.voice.transcription import load_whisper, transcribe_speech, unload_whisper

__all__ = [
    "Audio",
    "SentenceSplitter",
    "Speaker",
    "is_installed",
    "preload_models",
    "synthesize_speech",
    "transcribe_speech",
    "unload_whisper",
]


def preload_models(settings: Settings, speak: bool = True) -> None:
    """Download and load Whisper, and also Piper if `speak` is true, so that the first request does not wait."""
    load_whisper(settings)
    if speak:
        synthesize_speech("Ready.", settings)

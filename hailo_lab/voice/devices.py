"""The default microphone and loudspeaker of this machine."""

import queue
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np

from hailo_lab.errors import HardwareError
from hailo_lab.voice.activity import VoiceActivityDetector
from hailo_lab.voice.audio import MAX_SECONDS, SAMPLE_RATE, Audio, Samples
from hailo_lab.voice.dependencies import require_voice_extra

SPEECH_START_TIMEOUT = 8  # seconds

_ERROR_TEMPLATES = {
    "input": "Cannot use a microphone ({}). Plug one in (a Pi has none), make it the default input, and allow this "
    "program to use it. `python -m sounddevice` lists the devices.",
    "output": "Cannot use a loudspeaker ({}). Plug one in and make it the default output, or add --no-tts. "
    "`python -m sounddevice` lists the devices.",
}


@contextmanager
def _open_default_device(kind: Literal["input", "output"]) -> Iterator[tuple[Any, int]]:
    """Yield the `sounddevice` module and the native sample rate. Translate device errors to `HardwareError`."""
    require_voice_extra()
    try:
        import sounddevice
    except OSError:
        raise HardwareError("PortAudio is missing. Install it with: sudo apt install libportaudio2") from None
    try:
        yield sounddevice, int(sounddevice.query_devices(kind=kind)["default_samplerate"])
    except (sounddevice.PortAudioError, queue.Empty) as error:
        raise HardwareError(_ERROR_TEMPLATES[kind].format(str(error) or "it sent no samples")) from None


class Recording:
    """The samples that the microphone has captured so far."""

    def __init__(self, rate: int) -> None:
        self.rate = rate
        self._blocks: list[Samples] = [np.zeros(0, np.float32)]
        self._block_queue: queue.SimpleQueue[Samples] = queue.SimpleQueue()
        self._frame_count = 0

    def add_block(self, block: Samples, *_: object) -> None:
        """Store a block. Keep one beyond `MAX_SECONDS`, so that `transcribe_speech` rejects a truncated recording."""
        if self._frame_count <= MAX_SECONDS * self.rate:
            self._frame_count += len(block)
            self._blocks.append(block[:, 0].copy())
            self._block_queue.put(self._blocks[-1])

    def wait_for_speech_end(self) -> None:
        """Block until speech ends, or until `SPEECH_START_TIMEOUT` passes with no speech."""
        import soxr

        detector, resampler, seconds = VoiceActivityDetector(), soxr.ResampleStream(self.rate, SAMPLE_RATE, 1), 0.0
        while seconds <= (MAX_SECONDS if detector.speech_indexes else SPEECH_START_TIMEOUT) and not detector.has_ended:
            block = self._block_queue.get(timeout=3)
            seconds += len(block) / self.rate
            detector.add_samples(resampler.resample_chunk(block))

    @property
    def audio(self) -> tuple[int, Samples]:
        """The recording as `(rate, samples)`."""
        return self.rate, np.concatenate(self._blocks)


@contextmanager
def record_microphone() -> Iterator[Recording]:
    """Record from the microphone until the context exits."""
    with _open_default_device("input") as (sounddevice, rate):
        recording = Recording(rate)
        with sounddevice.InputStream(samplerate=rate, channels=1, dtype="float32", callback=recording.add_block):
            yield recording


def play_audio(audio: Audio, stop_event: threading.Event) -> None:
    """Play `audio` in 50 ms blocks, until it ends or `stop_event` is set."""
    import soxr

    with _open_default_device("output") as (sounddevice, rate):
        samples, block_size = soxr.resample(audio.samples, audio.rate, rate), rate // 20
        with sounddevice.OutputStream(samplerate=rate, channels=1, dtype="int16") as stream:
            for start in range(0, len(samples), block_size):
                if stop_event.is_set():
                    stream.abort()
                    return
                stream.write(samples[start : start + block_size])


def get_device_name(kind: Literal["input", "output"]) -> str:
    """Return the name of the default microphone or loudspeaker. Raise a `HardwareError` if there is none."""
    with _open_default_device(kind) as (sounddevice, _):
        return str(sounddevice.query_devices(kind=kind)["name"])

"""A fake `sounddevice` module, and a marker for tests that need the voice extra."""

import sys
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

from hailo_lab import voice

requires_voice_extra = pytest.mark.skipif(not voice.is_installed(), reason="the voice extra is not installed")


class FakeSoundDevice:
    """Replaces `sounddevice`. Each input stream returns the next of `recordings`, which are (rate, int16 samples)."""

    class PortAudioError(Exception):
        pass

    rate = 48_000

    def __init__(self, monkeypatch, recordings=(), devices=("input", "output")):
        self.recordings, self.devices, self.played_blocks = list(recordings), devices, []
        self.playback_started, self.write_allowed = threading.Event(), threading.Event()
        self.write_allowed.set()
        monkeypatch.setitem(sys.modules, "sounddevice", self)
        monkeypatch.setattr(voice.dependencies, "is_installed", lambda: True)  # `find_spec` rejects a fake module.

    def query_devices(self, kind):
        if kind not in self.devices:
            raise self.PortAudioError("Error querying device -1")
        return {"name": f"test {kind}", "default_samplerate": float(self.rate)}

    @contextmanager
    def InputStream(self, samplerate, channels, dtype, callback):
        import soxr

        rate, samples = self.recordings.pop(0)
        resampled = soxr.resample(samples.astype(dtype) / 32768, rate, samplerate).reshape(-1, channels)
        buffer = np.empty((1024, channels), dtype)  # PortAudio reuses its buffer.
        for start in range(0, len(resampled) - 1024, 1024):
            buffer[:] = resampled[start : start + 1024]
            callback(buffer, 1024, None, None)
        yield

    @contextmanager
    def OutputStream(self, samplerate, channels, dtype):
        def write(block):
            assert samplerate == self.rate and block.dtype == dtype
            self.played_blocks.append(block)
            self.playback_started.set()
            assert self.write_allowed.wait(20)

        yield SimpleNamespace(write=write, abort=lambda: None)

    @property
    def seconds(self):
        return sum(map(len, self.played_blocks)) / self.rate


def make_silence(seconds, rate=22_050):
    return np.zeros(int(seconds * rate), np.int16)

"""The audio type, and conversion of user audio to the input format of the speech models."""

import base64
import io
import wave
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hailo_lab.errors import InputError

SAMPLE_RATE = 16_000
MAX_SECONDS = 120
VALID_RATES = range(1_000, 768_001)

Samples = NDArray[np.float32]
AudioSource = str | Path | tuple[int, Any]


class Audio(NamedTuple):
    """16-bit mono `samples` at `rate` Hz. A notebook displays it as an audio player."""

    rate: int
    samples: NDArray[np.int16]

    @property
    def seconds(self) -> float:
        """The duration in seconds."""
        return len(self.samples) / self.rate

    def wav(self) -> bytes:
        """Return the audio encoded as a WAV file."""
        content = io.BytesIO()
        with wave.open(content, "wb") as file:
            file.setparams((1, 2, self.rate, 0, "NONE", ""))
            file.writeframes(self.samples.tobytes())
        return content.getvalue()

    def __repr__(self) -> str:
        return f"<Audio: {self.seconds:.1f} s at {self.rate} Hz>"

    def _repr_html_(self) -> str:
        return f'<audio controls src="data:audio/wav;base64,{base64.b64encode(self.wav()).decode()}"></audio>'


def load_samples(source: AudioSource) -> Samples:
    """Convert a file or `(rate, samples)` to 16 kHz mono, normalized to a peak of 0.9."""
    import soxr

    rate, samples = _read_file(Path(source).expanduser()) if isinstance(source, str | Path) else _read_array(source)
    if not np.isfinite(samples).all():
        raise InputError("The audio contains NaN or infinite samples. Record it again.")
    if not len(samples):
        return samples
    samples = samples - samples.mean()  # Unsigned samples and some microphones have a DC offset.
    samples *= 0.9 / (np.abs(samples).max() or 1)
    return np.clip(np.asarray(soxr.resample(samples, rate, SAMPLE_RATE), np.float32), -1, 1)


def _read_array(source: Any) -> tuple[int, Samples]:
    try:
        rate, samples = source
        rate, samples = int(rate), np.asarray(samples)
        is_valid = samples.ndim in (1, 2) and samples.dtype.kind in "iuf"
    except (TypeError, ValueError, OverflowError):
        is_valid = False
    if not is_valid:
        raise InputError("Invalid audio: expected a file path, or (rate, samples) with a 1-D or 2-D numeric array.")
    if samples.ndim == 1 or not samples.size:
        samples = samples.reshape(-1, 1)
    elif samples.shape[0] < samples.shape[1]:  # Some libraries put the channels first.
        samples = samples.T
    _validate_size(rate, len(samples))
    return rate, samples.mean(axis=1, dtype=np.float32)


def _read_file(path: Path) -> tuple[int, Samples]:
    import soundfile

    try:
        with path.open("rb") as content, soundfile.SoundFile(content) as file:
            _validate_size(file.samplerate, file.frames)
            blocks = [np.zeros(0, np.float32)]
            while len(block := file.read(SAMPLE_RATE, "float32", always_2d=True)):
                blocks.append(block.mean(axis=1))
            return file.samplerate, np.concatenate(blocks)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except soundfile.SoundFileError:
        raise InputError(
            f"{path} is corrupt, or is not WAV, FLAC, Ogg or MP3. Convert it, as with `ffmpeg -i memo.m4a memo.wav`."
        ) from None


def _validate_size(rate: int, frame_count: int) -> None:
    if rate not in VALID_RATES:
        raise InputError(f"Invalid sample rate {rate}: expected {VALID_RATES[0]} to {VALID_RATES[-1]}, in Hz.")
    if frame_count > MAX_SECONDS * rate:
        raise InputError(f"The audio lasts {frame_count / rate:.1f} s; the limit is {MAX_SECONDS} seconds. Shorten it.")

"""Whisper on a Hailo-10H, which it shares with the language model."""

import re
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path

from hailo_lab.hailo_device import open_device, translate_hailort_errors
from hailo_lab.runtime.hefs import fetch_hef
from hailo_lab.voice.audio import Samples


class HailoWhisper:
    """`target` is a HEF's name or path, or "" for the default. A missing HEF is downloaded into `cache_dir`."""

    max_segment_seconds = 10  # HailoRT splits longer audio every 10 s, even inside a word.

    def __init__(self, target: str, cache_dir: Path) -> None:
        _, hef_path = fetch_hef(target, cache_dir, speech=True)
        with ExitStack() as stack, translate_hailort_errors("load Whisper"):
            device = stack.enter_context(open_device())
            self._genai = import_module("hailo_platform.genai")
            self._model = self._genai.Speech2Text(device, str(hef_path))
            stack.callback(self._model.release)
            self._resources = stack.pop_all()

    def transcribe_samples(self, samples: Samples, language: str) -> str:
        """Return the transcript of 16 kHz mono `samples`."""
        task = self._genai.Speech2TextTask.TRANSCRIBE
        with translate_hailort_errors("transcribe speech"):
            # HailoRT 5.2 changed the order of these arguments and the default language.
            return re.sub(r"<\|[^|]*\|>", " ", self._model.generate_all_text(samples, task=task, language=language))

    def close(self) -> None:
        """Unload the model and release its reference to the device."""
        with translate_hailort_errors("unload Whisper"):
            self._resources.close()

"""Plays a reply on the loudspeaker while the model is still generating it."""

import logging
import threading
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from hailo_lab.errors import LabError
from hailo_lab.events import Event, Reply, Text
from hailo_lab.settings import Settings
from hailo_lab.voice.audio import Audio
from hailo_lab.voice.devices import get_device_name, play_audio
from hailo_lab.voice.sentences import SentenceSplitter
from hailo_lab.voice.synthesis import synthesize_speech


class Speaker:
    """Speaks replies in background threads, in the voice that `settings.voice` names."""

    def __init__(self, settings: Settings) -> None:
        get_device_name("output")  # Raises if there is no loudspeaker.
        self._settings = settings
        self._stop_event = threading.Event()
        self._synthesis_executor, self._playback_executor = ThreadPoolExecutor(1), ThreadPoolExecutor(1)

    def follow(self, events: Iterator[Event]) -> Generator[Event]:
        """Yield a turn's `events` unchanged, and speak their text. A new, failed or cancelled turn stops playback."""
        self.stop()
        splitter, stop_event, is_finished = SentenceSplitter(), self._stop_event, False
        try:
            for event in events:
                sentences = splitter.add_text(event.text) if isinstance(event, Text) else []
                if isinstance(event, Reply) and event.trace.ending != "cancelled":
                    sentences, is_finished = splitter.flush_buffer(), True
                for sentence in sentences:
                    audio_future = self._synthesis_executor.submit(self._synthesize_sentence, sentence, stop_event)
                    self._playback_executor.submit(self._play_sentence, audio_future, stop_event)
                yield event
        finally:
            if not is_finished:
                stop_event.set()
            if isinstance(events, Generator):
                events.close()

    def stop(self) -> None:
        """Stop playback, and discard the remaining sentences of the current turn."""
        self._stop_event.set()
        self._stop_event = threading.Event()

    def wait(self) -> None:
        """Block until every queued sentence has been played."""
        self._playback_executor.submit(lambda: None).result()

    def close(self) -> None:
        """Stop playback and shut down the threads."""
        self.stop()
        self._playback_executor.shutdown()
        self._synthesis_executor.shutdown()

    def _synthesize_sentence(self, sentence: str, stop_event: threading.Event) -> Audio | None:
        return None if stop_event.is_set() else synthesize_speech(sentence, self._settings)

    def _play_sentence(self, audio_future: Future[Audio | None], stop_event: threading.Event) -> None:
        try:
            if (audio := audio_future.result()) and not stop_event.is_set():
                play_audio(audio, stop_event)
        except LabError as error:  # The reply is also displayed, so the turn continues.
            stop_event.set()
            logging.getLogger(__name__).warning("%s", error)

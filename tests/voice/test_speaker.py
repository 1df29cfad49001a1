"""Playback starts with the first sentence and can be interrupted."""

import numpy as np
import pytest
from fake_sounddevice import FakeSoundDevice, requires_voice_extra

from hailo_lab import voice
from hailo_lab.errors import ModelError
from hailo_lab.events import Reply, Text, Trace
from hailo_lab.settings import load_settings

pytestmark = requires_voice_extra


@pytest.fixture
def sound_device(monkeypatch):
    return FakeSoundDevice(monkeypatch)


@pytest.fixture
def synthesized_texts():
    return []


@pytest.fixture
def speaker(sound_device, synthesized_texts, monkeypatch):
    def synthesize_one_second(text, settings):
        synthesized_texts.append(text)
        return voice.Audio(8_000, np.ones(8_000, np.int16))

    monkeypatch.setattr("hailo_lab.voice.speaker.synthesize_speech", synthesize_one_second)
    speaker = voice.Speaker(load_settings())
    yield speaker
    speaker.close()


def make_events(ending="answered"):
    return [Text("One. Tw"), Text("o. Three"), Reply("One. Two. Three", 0, Trace("", ending=ending))]


def test_speech_starts_before_the_answer_ends(speaker, sound_device, synthesized_texts):
    events = speaker.follow(iter(make_events()))
    first = next(events)
    assert sound_device.playback_started.wait(20) and synthesized_texts == ["One."]
    assert [first, *events] == make_events()
    speaker.wait()
    assert synthesized_texts == ["One.", "Two.", "Three"] and sound_device.seconds == 3


@pytest.mark.parametrize("interruption", ["stop", "close the stream", "cancelled"])
def test_an_interruption_stops_playback_only_for_that_turn(speaker, sound_device, interruption):
    sound_device.write_allowed.clear()
    events = speaker.follow(iter(make_events("cancelled" if interruption == "cancelled" else "answered")))
    next(events)
    assert sound_device.playback_started.wait(20)
    if interruption == "stop":
        speaker.stop()
    events.close() if interruption == "close the stream" else list(events)
    sound_device.write_allowed.set()
    speaker.wait()
    assert sound_device.seconds == 0.05
    list(speaker.follow(iter(make_events())))
    speaker.wait()
    assert sound_device.seconds == 3.05


def test_a_failed_turn_raises_its_own_error(speaker):
    def generate_failing_events():
        yield Text("Half a")
        raise ModelError("connection lost")

    with pytest.raises(ModelError, match="connection lost"):
        list(speaker.follow(generate_failing_events()))


def test_an_unplugged_loudspeaker_is_logged_once_and_the_turn_continues(speaker, sound_device, caplog):
    sound_device.devices = ()
    assert list(speaker.follow(iter(make_events()))) == make_events()
    speaker.wait()
    assert caplog.text.count("Cannot use a loudspeaker") == 1

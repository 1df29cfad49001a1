"""`hailo-lab chat --voice`: push to talk with the Enter key."""

from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

from hailo_lab import voice
from hailo_lab.apps.cli.chat_loop import run_chat_loop
from hailo_lab.apps.cli.terminal import print_error, print_note
from hailo_lab.errors import LabError
from hailo_lab.voice.devices import get_device_name, record_microphone

if TYPE_CHECKING:
    from hailo_lab.lab import Lab


def run_voice_chat(lab: "Lab", tts: bool, debug: bool) -> None:
    """Chat by voice or by typing. A missing microphone, loudspeaker or model raises before the first turn."""
    get_device_name("input")
    with ExitStack() as stack:
        speaker = stack.enter_context(closing(voice.Speaker(lab.settings))) if tts else None
        voice.preload_models(lab.settings, speak=tts)
        print_note("Press Enter, speak, and press Enter again. You can also type. Enter interrupts a spoken answer.")

        def read_message() -> str:
            typed_text = input("you> ")
            if speaker:
                speaker.stop()
            return typed_text.strip() or _record_message(lab)

        run_chat_loop(
            lab, read_message, lambda text: speaker.follow(lab.stream(text)) if speaker else lab.stream(text), debug
        )


def _record_message(lab: "Lab") -> str:
    try:
        with record_microphone() as recording:
            input("Listening. Press Enter to send, or Ctrl-C to discard. ")
        text = voice.transcribe_speech(recording.audio, lab.settings)
    except KeyboardInterrupt:
        print_note("\nDiscarded.")
        return ""
    except LabError as error:
        print_error(error)
        return ""
    print_note(f"  heard: {text}" if text else "  I heard no speech. Check that the microphone is not muted.")
    return text

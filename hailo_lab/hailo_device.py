"""Access to the Hailo-10H: device detection, the runtime check, one shared handle, and error translation."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from hailo_lab.errors import ModelError

ROOT = Path("/")
_HAILO_10H_PCI_IDS = ["0x1e60", "0x45c4"]
_INSTALL_HINT = "On a Raspberry Pi 5, run `sudo apt install dkms`, then `sudo apt install hailo-h10-all`, and reboot."
_BUSY_MESSAGE = (
    "the Hailo device is busy, or there is none. One program can use it at a time: run `lab.close()` in the other "
    "notebook (`Lab.close_all()` if it has several) or shut its kernel down, quit the other hailo-lab, or stop "
    "hailo-ollama. `hailortcli scan` lists devices."
)
_INVALID_HEF_MESSAGE = (
    "the HEF is damaged, or was not made for this device and HailoRT version. Delete it (`hailo-lab doctor` shows its "
    "path), and the next start downloads the one that matches."
)
_DRIVER_MESSAGE = f"the Hailo driver is missing or does not match the runtime. {_INSTALL_HINT}"
_NO_RESPONSE_MESSAGE = (
    "the device stopped responding. Check its power and `dmesg | grep hailo`, and then open the model again."
)
_STATUS_MESSAGES = {
    2: "HailoRT rejected an argument. Run `hailo-lab doctor --exercise` and report what it prints.",
    3: "out of memory. Close other programs, or choose a smaller model.",
    6: "the device has another language model loaded, or is in an invalid state. Close the other model, and try again.",
    8: "HailoRT failed internally. See hailort.log, and reboot if it happens again.",
    13: "the HEF could not be opened. Check its path and its read permission.",
    **dict.fromkeys([4, 62, 77], _NO_RESPONSE_MESSAGE),
    **dict.fromkeys([26, 91, 92, 93], _INVALID_HEF_MESSAGE),
    **dict.fromkeys([64, 76], _DRIVER_MESSAGE),
    **dict.fromkeys([73, 74], _BUSY_MESSAGE),
}


@dataclass(frozen=True)
class RuntimeStatus:
    """The installed HailoRT. If it is unusable, `error_message` is a message with the cause and the fix."""

    version: tuple[int, ...] = ()
    error_message: str = ""


def device_present() -> bool:
    """Return whether a Hailo-10H is attached. A Hailo-8 is ignored, because it runs no language model."""
    for pci_device in ROOT.glob("sys/bus/pci/devices/*"):
        with suppress(OSError):
            if [(pci_device / name).read_text().strip() for name in ("vendor", "device")] == _HAILO_10H_PCI_IDS:
                return True
    return any(ROOT.glob("dev/h1x-*"))


def check_runtime() -> RuntimeStatus:
    """Import `hailo_platform` and return its version, or the reason why it is unusable."""
    try:
        version_text = import_module("hailo_platform").__version__
        version = tuple(map(int, re.findall(r"\d+", version_text)[:3]))
        if version < (5, 1, 1):
            return RuntimeStatus(
                version, f"HailoRT {version_text} is too old; 5.1.1 or later is needed. {_INSTALL_HINT}"
            )
        import_module("hailo_platform.genai")
    except Exception as error:  # noqa: BLE001  A native module that does not match its library can raise anything.
        if not isinstance(error, ModuleNotFoundError) or error.name != "hailo_platform":
            hint = f"Its Python package, library and driver must have the same version. {_INSTALL_HINT}"
            return RuntimeStatus(error_message=f"HailoRT is installed but mismatched ({error}). {hint}")
        if (ROOT / "usr/lib/python3/dist-packages/hailo_platform").is_dir():
            hint = "Create the environment with `/usr/bin/python3 -m venv --system-site-packages .venv`."
            return RuntimeStatus(error_message=f"HailoRT is installed, but this Python cannot see it. {hint}")
        return RuntimeStatus(error_message=f"HailoRT is not installed. {_INSTALL_HINT}")
    return RuntimeStatus(version)


@contextmanager
def translate_hailort_errors(action: str) -> Iterator[None]:
    """Translate a HailoRT exception into a `ModelError` whose message starts with "Could not <action>"."""
    try:
        yield
    except Exception as error:
        # Constructors raise a private class, unrelated to the public ones, whose text is only the status number.
        if not any(base.__name__.startswith("HailoRT") for base in type(error).__mro__):
            raise
        match = re.search(r"(?:^|error: )(\d+)", str(error.__cause__ or error))
        status = int(match[1]) if match else 0
        default_message = f"HailoRT failed ({error}). See hailort.log, and run `hailo-lab doctor`."
        message = _STATUS_MESSAGES.get(status, default_message) + (f" (HailoRT status {status})" if status else "")
        raise ModelError(f"Could not {action}: {message}") from error


_lock = threading.Lock()
_handles: list[Any] = []


@contextmanager
def open_device() -> Iterator[Any]:
    """Yield the process's reference-counted `VDevice`, which the language model and Whisper share."""
    if error_message := check_runtime().error_message:
        raise ModelError(error_message)
    with _lock, translate_hailort_errors("open the Hailo device"):
        if _handles:
            device = _handles[0]
        else:
            vdevice = import_module("hailo_platform").VDevice
            params = vdevice.create_params()
            # Only models in one group share the device. A per-process group excludes other processes, because
            # HailoRT 5.1.1 does not reject a second language model.
            params.group_id = f"hailo_lab_{os.getpid()}"
            device = vdevice(params)
        _handles.append(device)
    try:
        yield device
    finally:
        with _lock, translate_hailort_errors("release the Hailo device"):
            _handles.pop()
            if not _handles:
                device.release()

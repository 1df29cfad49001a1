"""The LED strip, the servo and added GPIO devices. Simulated and real devices differ only in their drivers."""

from hailo_lab.hardware.bench import Bench
from hailo_lab.hardware.colors import convert_to_rgb, normalize_color
from hailo_lab.hardware.devices import Led, Servo
from hailo_lab.hardware.gpio_device import GpioDevice
from hailo_lab.hardware.lifecycle import open_bench

__all__ = ["Bench", "GpioDevice", "Led", "Servo", "convert_to_rgb", "normalize_color", "open_bench"]

"""A hobby servo on one of a Pi's hardware PWM channels."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from hailo_lab.errors import HardwareError
from hailo_lab.hardware import board
from hailo_lab.settings import Settings

FREQUENCY_HZ = 50
SAFE_PULSE_RANGE_US = (400, 2600)


def pulse_us(angle: float, settings: Settings) -> float:
    """Return the pulse width in µs for `angle`. The pulse settings map to ±90°, regardless of the angle limits."""
    min_pulse, max_pulse = settings.servo_min_pulse_us, settings.servo_max_pulse_us
    # Most small servos turn clockwise, to the right, as the pulse gets shorter.
    counterclockwise_angle = angle if settings.servo_reverse else -angle
    return min_pulse + (max_pulse - min_pulse) * (counterclockwise_angle + 90) / 180


def compute_limit_pulses_us(settings: Settings) -> list[float]:
    """Return the pulse widths at the two angle limits. Raise if one could drive the servo into its end stop."""
    low, high = SAFE_PULSE_RANGE_US
    pulses = [pulse_us(limit, settings) for limit in (settings.servo_min_angle, settings.servo_max_angle)]
    if min(pulses) < low or max(pulses) > high:
        raise HardwareError(
            f"The servo's limits need pulses of {min(pulses):.0f} to {max(pulses):.0f} µs, outside the safe "
            f"{low}-{high} µs. Narrow servo_min_angle and servo_max_angle, or the two pulse settings."
        )
    return pulses


class PwmServo:
    """The servo driver. It sends no pulse before the first `write_angle` or after `close`."""

    def __init__(self, settings: Settings) -> None:
        compute_limit_pulses_us(settings)
        chip, channel = board.find_pwm(settings.servo_gpio)
        self._settings = settings
        self._library = board.import_driver_library("rpi_hardware_pwm")
        self._lock = threading.RLock()
        self._is_closed = False
        with self._lock_and_translate_errors():
            self._pwm = self._library.HardwarePWM(pwm_channel=channel, hz=FREQUENCY_HZ, chip=chip)

    def write_angle(self, angle: float) -> None:
        with self._lock_and_translate_errors():
            if self._is_closed:
                raise HardwareError("The servo has been closed. Create a new Lab to use it again.")
            self._pwm.start(pulse_us(angle, self._settings) * FREQUENCY_HZ / 10_000)  # The duty cycle, in percent.

    def stop_pulses(self) -> None:
        with self._lock_and_translate_errors():
            if not self._is_closed:
                self._pwm.stop()

    def close(self) -> None:
        with self._lock_and_translate_errors():
            self._is_closed = True
            self._pwm.stop()

    @contextmanager
    def _lock_and_translate_errors(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except (OSError, self._library.HardwarePWMException) as error:
            raise HardwareError(
                f"Cannot drive the servo on GPIO {self._settings.servo_gpio}: {error}. Run `hailo-lab doctor`."
            ) from error

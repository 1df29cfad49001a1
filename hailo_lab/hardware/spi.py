"""A WS2812 strip on a Pi's SPI bus."""

from contextlib import ExitStack

from hailo_lab.errors import HardwareError
from hailo_lab.hardware import board
from hailo_lab.hardware.colors import Rgb
from hailo_lab.settings import Settings


class SpiStrip:
    """The strip driver. It locks the device file, so that no other process can change the strip."""

    def __init__(self, settings: Settings) -> None:
        self._path = board.find_spi(settings.spi_bus, settings.spi_device, settings.led_count)
        self._ws2812 = board.import_driver_library("rpi5_ws2812.ws2812")
        import fcntl  # Not available on Windows, where `find_spi` has already raised.

        try:
            with ExitStack() as stack:
                self._lock_file = stack.enter_context(self._path.open("rb"))
                fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                driver = self._ws2812.WS2812SpiDriver(settings.spi_bus, settings.spi_device, settings.led_count)
                self._strip = driver.get_strip()
                self._strip.clear()  # A killed process may have left the strip on.
                stack.pop_all()
        except BlockingIOError:
            raise HardwareError(
                "Another program is using the LED and the servo. Stop it, or shut down the other notebook's kernel. "
                f"`fuser -v {self._path}` shows the process."
            ) from None
        except OSError as error:
            raise self._translate_error(error) from error

    def write_color(self, rgb: Rgb) -> None:
        if self._lock_file.closed:
            raise HardwareError("The LED has been closed. Create a new Lab to use it again.")
        self._strip.set_all_pixels(self._ws2812.Color(*rgb))
        try:
            self._strip.show()
        except OSError as error:
            raise self._translate_error(error) from error

    def close(self) -> None:
        self._lock_file.close()

    def _translate_error(self, error: OSError) -> HardwareError:
        return HardwareError(f"Cannot drive the LED strip on {self._path}: {error}. Run `hailo-lab doctor`.")

"""Logging to stderr, as text or JSON lines. Only the apps configure logging."""

import logging

from hailo_lab.settings import Settings


class _SingleLineFormatter(logging.Formatter):
    """Escapes control characters, so that logged text cannot add a line or control the terminal."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        return "".join(char if char.isprintable() else repr(char)[1:-1] for char in super().formatMessage(record))


def configure_logging(settings: Settings, debug: bool = False) -> None:
    """Apply `log_level` and `log_format`, and replace the handler of an earlier call."""
    handler = logging.StreamHandler()
    handler.name = __name__
    if settings.log_format == "json":
        from pythonjsonlogger.json import JsonFormatter

        field_names = {"levelname": "level", "name": "logger"}
        handler.setFormatter(
            JsonFormatter("%(levelname)s %(name)s %(message)s", rename_fields=field_names, timestamp="time")
        )
    else:
        handler.setFormatter(_SingleLineFormatter("%(asctime)s %(levelname)s %(message)s", "%H:%M:%S"))
    root = logging.getLogger()
    root.handlers = [*(other for other in root.handlers if other.name != __name__), handler]
    level = logging.DEBUG if debug else logging.getLevelNamesMapping()[settings.log_level.upper()]
    logging.getLogger("hailo_lab").setLevel(level)
    # HTTP libraries log whole URLs and headers below this level, keys included.
    root.setLevel(max(level, logging.WARNING))

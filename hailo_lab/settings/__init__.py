"""The settings, the config files that contain them, and the trust records for those files."""

from hailo_lab.settings.schema import BuiltinToolName, Duration, Settings, load_settings

__all__ = ["BuiltinToolName", "Duration", "Settings", "load_settings"]

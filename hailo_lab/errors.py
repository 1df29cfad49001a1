"""The exceptions of hailo_lab. Each message names the cause and the fix."""


class LabError(Exception):
    """The base class of all hailo_lab exceptions."""


class InputError(LabError, ValueError):
    """A message, argument, setting or file is invalid."""


class ModelError(LabError):
    """The model could not be downloaded, loaded or reached, or failed during generation."""


class HardwareError(LabError):
    """A real device could not be opened or written to."""

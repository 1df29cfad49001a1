"""Isolation of the modules that a tool file imports from its directory. `sys.modules` caches them only by name."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_modules_by_directory: dict[Path, dict[str, tuple[Path, bytes | None]]] = {}
"""For each directory, the modules imported from it, each with its file path and content at import time."""
_appended_paths: set[str] = set()


@contextmanager
def isolate_imports(directory: Path, package: str) -> Iterator[None]:
    """Make imports in the block load the current source in `directory`, at top level or under `package`."""
    for other_directory, modules in _modules_by_directory.items():
        # Modules can reference each other, so one edit unloads every module of the directory.
        is_edited = other_directory == directory and any(
            _read_content(file) != content for file, content in modules.values()
        )
        for name in list(modules):
            if is_edited or (
                other_directory != directory and any(path.exists() for path in _list_module_paths(directory, name))
            ):
                _unload_module(name)
                del modules[name]
    if str(directory) not in sys.path:
        sys.path.append(str(directory))
        _appended_paths.add(str(directory))
    sys.path.sort(key=lambda entry: entry in _appended_paths and entry != str(directory))
    importlib.invalidate_caches()
    own_modules = _modules_by_directory.setdefault(directory, {})
    preloaded_names = sys.modules.keys() - own_modules.keys()
    try:
        yield
    finally:
        for name in sys.modules.keys() - preloaded_names - own_modules.keys():
            module = sys.modules.get(name)
            file = Path(getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), ""))
            relative_name = name.removeprefix(f"{package}.")
            # Never unload a package that was already imported, such as hailo_lab in a checkout.
            is_preloaded = relative_name == name and name.partition(".")[0] in preloaded_names
            if not is_preloaded and any(map(file.is_relative_to, _list_module_paths(directory, relative_name))):
                own_modules[name] = file, _read_content(file)


def _list_module_paths(directory: Path, name: str) -> tuple[Path, Path]:
    top_level_name = name.partition(".")[0]
    return directory / f"{top_level_name}.py", directory / top_level_name


def _read_content(file: Path) -> bytes | None:
    with suppress(OSError):
        return file.read_bytes()
    return None


def _unload_module(name: str) -> None:
    # Python reuses stale bytecode if an edit keeps the file size and occurs within the same second.
    bytecode_path = getattr(sys.modules.pop(name, None), "__cached__", None)
    if bytecode_path and Path(bytecode_path).parent.name == "__pycache__":
        with suppress(OSError):
            Path(bytecode_path).unlink()

"""The tool modules and MCP connections that are open in this process. Each is closed exactly once."""

import gc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from weakref import WeakSet

from hailo_lab.registry.definition import Tool
from hailo_lab.runtime.shutdown import Cleanup


class ResourceOwner:
    """A token that a registry shares with its copies. It is garbage-collected with the last of them."""


@dataclass
class _Resource:
    cleanup: Cleanup
    owners: WeakSet[ResourceOwner] = field(default_factory=WeakSet)
    tools: WeakSet[Tool] = field(default_factory=WeakSet)


_resources: dict[str, _Resource] = {}


def attach_resource(key: str, owner: ResourceOwner, tools: Sequence[Tool], close: Callable[[], object]) -> None:
    """Register the open resource `key`, which provides `tools`. `close` runs when its last owner releases it.

    If `key` was open before, its previous tools are redirected to the new ones. A notebook cell can therefore be rerun
    without claiming a pin twice, and an earlier Lab keeps working.
    """
    cleanup = Cleanup(close)
    resource = _resources.setdefault(key, _Resource(cleanup))
    resource.cleanup = cleanup
    tools_by_name = {tool.name: tool for tool in tools}
    for previous_tool in resource.tools:
        previous_tool.run = tools_by_name.get(previous_tool.name, previous_tool).run
    resource.tools.update(tools)
    resource.owners.add(owner)


def close_resource(key: str) -> None:
    """Close the resource `key` if it is open, so that it can be reopened."""
    if resource := _resources.get(key):
        resource.cleanup.run()


def release_resources(owner: ResourceOwner) -> None:
    """Remove `owner` from its resources, newest first. Close each resource that has no other live owner."""
    for key, resource in reversed(list(_resources.items())):
        if owner in resource.owners:
            resource.owners.discard(owner)
            if resource.owners:
                gc.collect()  # A rerun cell leaves its previous Lab in a reference cycle.
            if not resource.owners:
                _resources.pop(key, None)
                resource.cleanup.run()


def close_all_resources() -> None:
    """Close every resource, regardless of its owners."""
    while _resources:
        _resources.popitem()[1].cleanup.run()

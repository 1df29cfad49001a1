"""Leases on the models and the real bench that Labs share.

Rerunning `lab = Lab()` drops the earlier Lab without closing it, and `lab.close()` must still free the device. So a
lease references its owner weakly, and closing one lease also releases the leases whose owners have been collected.
No finalizer releases a lease, so the next Lab finds the model loaded and the devices unchanged.
"""

import gc
import weakref
from typing import Protocol


class SharedResource(Protocol):
    """A reference-counted resource."""

    def close(self) -> None:
        """Decrement the reference count, and free the resource at 0."""


class ResourceLease:
    """One counted reference to `resource`, held for `owner`."""

    def __init__(self, resource: SharedResource, owner: object) -> None:
        self._resource, self._owner = resource, weakref.ref(owner)
        _leases.append(self)

    def close(self) -> bool:
        """Release this lease and the ownerless ones on its resource. Return whether an earlier lease remains open."""
        leases = [lease for lease in list(_leases) if lease._resource is self._resource]
        if self not in leases:
            return False
        if len(leases) > 1:
            gc.collect()  # A dropped Lab may be part of a reference cycle.
        for lease in leases:
            if lease is self or lease._owner() is None:
                lease._release()
        return any(lease in _leases for lease in leases[: leases.index(self)])

    def _release(self) -> None:
        try:
            _leases.remove(self)
        except ValueError:  # Another thread has released it.
            return
        self._resource.close()


_leases: list[ResourceLease] = []


def release_all_leases() -> None:
    """Release every lease, even if its owner is alive."""
    for lease in list(_leases):
        lease._release()

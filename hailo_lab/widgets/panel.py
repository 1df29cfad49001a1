"""The base of the chat and tuner panels, which follows changes made in cells and leaves a still picture."""

import weakref

import ipywidgets as w
from IPython.core.getipython import get_ipython
from IPython.display import display

from hailo_lab.widgets.bench import LiveBench

_panels: "weakref.WeakSet[Panel]" = weakref.WeakSet()


class Panel(w.Box):
    """A panel of `children`, which contain `bench_view`."""

    def __init__(self, children: list[w.Widget], bench_view: LiveBench) -> None:
        super().__init__(children, _dom_classes=["hl-panel"])
        self._bench_view = bench_view
        _panels.add(self)
        if shell := get_ipython():
            shell.events.register("post_run_cell", _refresh_panels)  # IPython ignores a repeated registration.

    def refresh_controls(self) -> None:
        """Update the controls from the agent. This runs after each cell, which may have changed it."""
        raise NotImplementedError

    def _ipython_display_(self) -> None:
        self._bench_view.display_still_picture()
        display(self._repr_mimebundle_(), raw=True)


def _refresh_panels(_result: object) -> None:
    for panel in list(_panels):
        if panel.comm is not None:
            panel.refresh_controls()

"""Notebook output: the live bench, streamed answers, the trace inspector, the chat panel and the tuner panel."""

from hailo_lab.widgets.bench import build_bench_bundle
from hailo_lab.widgets.cell import render_inspector, show_turn
from hailo_lab.widgets.chat_panel import Chat
from hailo_lab.widgets.tuner_panel import Tuner

__all__ = ["Chat", "Tuner", "build_bench_bundle", "render_inspector", "show_turn"]

"""The web page. Gradio supplies the controls, and `routes` streams updates such as answers and the bench."""

from hailo_lab.apps.web.server import AppServer, launch

__all__ = ["AppServer", "launch"]

"""The bench, the chat and the tuner in real JupyterLab, on a scripted model."""

from pathlib import Path

import pytest
from jupyterlab_page import Notebook, serve_jupyterlab
from playwright.sync_api import expect

expect.set_options(timeout=30_000)

MARKUP = "<b>red</b> and 3<5 for $1 or $2 ![x](http://127.0.0.1:9/x.png)"
CELLS = [
    f"""
from hailo_lab.testing import ScriptedModel
from hailo_lab import Lab

def answer(request):
    if request.messages[-1].part == "result":
        return "Say: Done."
    return 'rgb_led("on", "blue")' if "blue" in request.messages[-1].content else {MARKUP!r}

lab = Lab(ScriptedModel(answer, delay=0.05), config={{"model_only": True}})
lab""",
    'lab.ask("Tell me a story")',
    "lab.chat()",
    'lab.tuner([{"say": f"Light {n} blue", "expect": {"led": {"on": True, "color": "blue"}}} for n in range(999)])',
    "import time; time.sleep(1); print(lab.servo.angle)",
]


@pytest.fixture(scope="module")
def server(tmp_path_factory, browser):
    directory = tmp_path_factory.mktemp("jupyter")
    with serve_jupyterlab(directory, PYTHONPATH=str(Path(__file__).parents[1])) as url:
        yield url, directory / "course"


@pytest.mark.parametrize("theme", ["Light", "Dark"])
def test_widgets_escape_markup_and_do_not_block_other_cells(browser, server, theme):
    url, directory = server
    page = browser.new_page(viewport={"width": 1300, "height": 1000})
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    notebook = Notebook(page, url, directory / f"{theme}.ipynb", CELLS, theme)
    bench = notebook.run_cell(0).locator(".hl-bench:visible")
    expect(bench).to_have_attribute("aria-label", "LED off; servo at 0°")
    arm = bench.locator(".hl-arm").element_handle()

    answer = notebook.run_cell(1)
    expect(answer.locator(".hl-answer")).to_have_text(MARKUP)
    expect(answer.locator(".jp-OutputArea-child:visible")).to_have_count(1)

    chat = notebook.run_cell(2)
    chat.get_by_placeholder("Ask the bench").press_sequentially("Turn the light blue\n")
    expect(chat.get_by_role("button", name="Save as test")).to_be_visible()
    expect(chat.locator(".hl-user-message")).to_have_text("Turn the light blue")
    expect(chat.get_by_placeholder("Ask the bench")).to_be_focused()
    expect(chat.get_by_placeholder("Ask the bench")).to_be_empty()
    chat.get_by_label("Servo", exact=True).fill("25")
    expect(bench).to_have_attribute("aria-label", "LED blue at 100%; servo at 25°")
    assert "rotate(25deg)" in arm.get_attribute("style"), "the SVG is patched in place, so that it animates"
    chat.get_by_placeholder("Ask the bench").fill(MARKUP)
    chat.get_by_role("button", name="Send").click()
    expect(chat.locator(".hl-user-message").last).to_have_text(MARKUP)
    expect(chat.get_by_role("button", name="Save as test")).to_have_count(2)

    tuner = notebook.run_cell(3)
    tuner.get_by_role("button", name="Run 999 cases").click()
    other_output = notebook.run_cell(4)
    expect(tuner.get_by_role("status")).to_contain_text("of 999 cases")
    tuner.get_by_role("button", name="Stop", exact=True).click()
    expect(tuner.get_by_role("status")).to_contain_text("which are kept")
    expect(tuner).to_contain_text("Not plotted: A1 (stopped")
    expect(other_output).to_have_text("25")
    assert [request for request in requests if not request.startswith((url, "blob:", "data:"))] == []
    page.close()


def test_a_panel_follows_cells_and_survives_a_second_view_a_reload_and_a_shutdown(browser, server):
    url, directory = server
    page = browser.new_page(viewport={"width": 1300, "height": 1000})
    notebook = Notebook(page, url, directory / "views.ipynb", [CELLS[0], CELLS[2], "lab.prompt.model_only = False"])
    notebook.run_cell(0)
    chat, still_pictures = notebook.run_cell(1), page.get_by_text("This is a still picture").filter(visible=True)
    expect(chat.get_by_label("Model only")).to_be_checked()
    notebook.execute_command("notebook:create-output-view", path="views.ipynb", index=1)
    second_view = page.locator(".jp-LinkedOutputView")
    second_view.get_by_placeholder("Ask the bench").press_sequentially("Turn the light blue\n")
    expect(chat.locator(".hl-bench:visible")).to_have_attribute("aria-label", "LED blue at 100%; servo at 0°")
    expect(still_pictures).to_have_count(0)
    notebook.execute_command("docmanager:open", path="views.ipynb")
    notebook.run_cell(2)
    expect(chat.get_by_label("Model only")).not_to_be_checked()
    notebook.execute_command("docmanager:save")
    page.reload()
    chat.get_by_label("Servo", exact=True).fill("25")
    expect(chat.locator(".hl-bench:visible")).to_have_attribute("aria-label", "LED blue at 100%; servo at 25°")
    expect(chat.locator(".hl-user-message")).to_have_text("Turn the light blue")
    page.evaluate("jupyterapp.serviceManager.sessions.shutdownAll()")
    page.reload()
    expect(chat.get_by_text("This is a still picture")).to_be_visible()
    page.close()


def test_device_controls_work_and_the_emergency_stop_does_not_wait_for_a_busy_cell(browser, server):
    url, directory = server
    page = browser.new_page(viewport={"width": 1300, "height": 1000})
    setup = "import app_fixtures, time; app_fixtures.add_devices(lab); app_fixtures.add_trigger(lab.automations);"
    busy_loop = "print('started')\nwhile lab.automations: time.sleep(0.05)\nprint('ended')"
    evaluation = "lab.evaluate([{'say': 'Turn the light blue', 'calls': 'rgb_led'}]).total"
    notebook = Notebook(page, url, directory / "devices.ipynb", [CELLS[0], setup, busy_loop, evaluation])
    view = notebook.run_cell(0)
    notebook.run_cell(1)
    view.get_by_role("button", name="Press Jo's switch").click()
    expect(view.get_by_role("group", name="winch: on")).to_be_visible()
    expect(view).to_contain_text("Automation 1 fired")
    page.evaluate("jupyterapp.shell.currentWidget.content.activeCellIndex = 2")
    page.evaluate("void jupyterapp.commands.execute('notebook:run-cell')")
    output = page.locator(".jp-Cell").nth(2).locator(".jp-OutputArea")
    expect(output).to_contain_text("started")
    view.get_by_role("button", name="Emergency stop").click()
    expect(view.get_by_role("group", name="winch: off")).to_be_visible()
    expect(output).to_contain_text("ended")
    view.get_by_role("slider", name="soil probe").fill("0.4")
    expect(view.get_by_role("group", name="soil probe: 40%")).to_be_visible()
    expect(notebook.run_cell(3).locator(".jp-OutputArea-executeResult")).to_contain_text("1")
    expect(page.locator("[data-mime-type='application/vnd.jupyter.stderr']")).to_have_count(0)
    page.close()

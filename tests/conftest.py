"""Shared test setup: clear the user's settings, disable telemetry, and fail skipped tests in CI."""

import os
import shutil
from pathlib import Path

import pytest

os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
for name in [name for name in os.environ if name.startswith(("HAILO_LAB_", "TOOLY_"))]:
    if name != "HAILO_LAB_CACHE_DIR":
        del os.environ[name]
# A closed loopback port, so that no test can reach the live weather service.
os.environ["HAILO_LAB_FORECAST_URL"] = os.environ["HAILO_LAB_GEOCODING_URL"] = "http://127.0.0.1:9/"


def pytest_collection_modifyitems(items):
    for item in items:
        if "browser" in getattr(item, "fixturenames", ()):
            item.add_marker("browser")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("HAILO_TESTS_NO_SKIP"):
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session")
def shared_cases():
    directory = Path(__file__).parents[2] / "shared" / "cases"
    if not directory.is_dir():
        pytest.skip("../shared/cases is not beside this checkout")
    return directory


@pytest.fixture(scope="module")
def browser():
    chromium = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not chromium:
        pytest.skip("Chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser
        browser.close()

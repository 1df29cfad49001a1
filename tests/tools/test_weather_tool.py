import fake_open_meteo as open_meteo
import pytest

from hailo_lab.registry import Registry
from hailo_lab.settings import load_settings


@pytest.fixture
def service():
    with open_meteo.run_server() as service:
        yield service


def call_weather(config, location, **arguments):
    tools = Registry(settings=load_settings(config))
    tools.load_builtin("weather")
    return tools.call("weather", {"location": location, **arguments})


@pytest.mark.parametrize(
    ("days", "text"),
    [
        ({}, "today: partly cloudy, 12°C now, 8 to 14°C, 40% chance of rain"),
        ({"future_days": 1}, "tomorrow: light rain, 9 to 15°C, 41% chance of rain"),
        ({"weekday": "monday"}, "today: partly cloudy, 12°C now, 8 to 14°C, 40% chance of rain"),
        ({"weekday": "sunday"}, "on Sunday 8 March: light rain, 14 to 20°C, 46% chance of rain"),
        ({"future_days": 15}, "on Tuesday 17 March: light rain, 23 to 29°C, 55% chance of rain"),
    ],
)
def test_one_sentence_names_place_day_and_source(service, days, text):
    assert call_weather(service.config, "tokyo", **days) == {"ok": True, "result": f"Tokyo, Japan {text} (Open-Meteo)."}
    assert [path for path, _ in service.requests] == ["/v1/search", "/v1/forecast"]
    assert service.requests[-1][1]["timezone"] == "auto"


@pytest.mark.parametrize(
    ("location", "expected_prefix", "latitude"),
    [
        ("Perth", "Perth, Western Australia, Australia", -31.95),
        ("Perth, Scotland", "Perth, Scotland, United Kingdom", 56.4),
        ("perth uk", "Perth, Scotland", 56.4),
        ("Perth in the U.K.", "Perth, Scotland", 56.4),
        ("Tioga Colorado", "Tioga, Colorado", 37.7),
        ("Tioga North Dakota USA", "Tioga, North Dakota", 48.4),
        ("Portland, ME", "Portland, Maine", 43.66),
        ("Portland IN", "Portland, Indiana", 40.43),
        ("Paris, Texas, United States of America", "Paris, Texas", 33.66),
        (" paris ,ile de france ", "Paris, Île-de-France", 48.85),
        ("London, ON", "London, Ontario", 42.98),
        ("New York City", "New York, United States", 40.71),
        ("New York City, NY", "New York, United States", 40.71),
        ("Sao Paulo?", "São Paulo, Brazil", -23.55),
        ("Bath", "Bath, England", 51.38),
        ("Frankfurt", "Frankfurt am Main", 50.12),
        ("Null Island", "Null Island today", 0),
    ],
)
def test_a_location_resolves_to_the_expected_town(service, location, expected_prefix, latitude):
    assert call_weather(service.config, location)["result"].startswith(expected_prefix)
    assert float(service.requests[-1][1]["latitude"]) == latitude


@pytest.mark.parametrize(
    ("location", "hint"),
    [
        ("Xyzzyville", "spelling"),
        ("Perth, Peru", "Did you mean Perth, Western Australia, Australia?"),
        ("Paris, Texas, France", "Did you mean"),
        ("New Atlantis", "spelling"),
        ("Paris&count=1#", "not found"),
        (" , ", "spelling"),
    ],
)
def test_an_unknown_location_gives_an_error_with_a_hint(service, location, hint):
    error = call_weather(service.config, location)["error"]
    assert "not found" in error and hint in error
    assert all(path == "/v1/search" and query["count"] == "100" for path, query in service.requests)


def test_null_values_are_omitted(service):
    service.current = dict.fromkeys(service.current)
    service.daily |= dict.fromkeys(
        ["weather_code", "temperature_2m_min", "precipitation_probability_max"], lambda _: None
    )
    result = call_weather(service.config, "Tokyo")["result"]
    assert result == "Tokyo, Japan today: up to 14°C, 1.5 mm of precipitation (Open-Meteo)."
    service.daily = dict.fromkeys(service.daily, lambda _: None)
    assert "no forecast for Tokyo" in call_weather(service.config, "Tokyo")["error"]


def test_zero_values_are_reported(service):
    service.current = {"temperature_2m": -0.2, "weather_code": 0}
    service.daily["precipitation_probability_max"] = lambda _: 0
    assert "clear, 0°C now, 8 to 14°C, 0% chance" in call_weather(service.config, "Tokyo")["result"]


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((429, '{"reason": "Minutely API request limit exceeded. Please try again in one minute."}'), "in a minute"),
        ((429, '{"reason": "Hourly API request limit exceeded. Please try again in the next hour."}'), "next hour"),
        ((429, '{"reason": "Daily API request limit exceeded. Please try again tomorrow."}'), "again tomorrow"),
        ((429, '{"reason": "Too many concurrent requests"}'), "in a few seconds"),
        ((429, "<html>Slow down</html>"), "too many requests"),
        ((503, "overloaded"), "error 503"),
        ((200, '{"results": [{"na'), "cannot be read"),
        ((200, "<html>Sign in to the Wi-Fi</html>"), "cannot be read"),
    ],
)
def test_a_failing_service_is_explained(service, reply, message):
    service.reply = reply
    assert message in call_weather(service.config, "Tokyo")["error"]


def test_offline_is_explained_without_the_urls_key():
    with open_meteo.run_server() as stopped_service:
        config = {name: url + "?apikey=s3cret" for name, url in stopped_service.config.items()}
    error = call_weather(config, "Tokyo")["error"]
    assert "needs the internet" in error and "s3cret" not in error


@pytest.mark.parametrize("days", [-1, 16])
def test_days_outside_the_forecast_are_refused(service, days):
    assert "future_days" in call_weather(service.config, "Tokyo", future_days=days)["error"]
    assert not service.requests


def test_the_model_sees_no_settings_and_the_source_is_credited():
    tools = Registry()
    tools.load_builtin("weather")
    assert list(tools["weather"].schema["properties"]) == ["location", "future_days", "weekday"]
    assert list(tools["weather"].credit.values()) == ["https://open-meteo.com/"]


@pytest.mark.parametrize("location", ["Nowhere Much", "Nowhere, Far Away, Peru", "Perth, Peru"])
def test_the_fake_server_can_match_any_location(location):
    with open_meteo.run_server(matches_any_location=True) as service:
        assert call_weather(service.config, location)["result"].startswith(location)

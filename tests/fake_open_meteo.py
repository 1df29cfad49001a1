"""A fake of Open-Meteo's geocoding and forecast APIs on a loopback port, with synthetic weather.

with open_meteo.run_server(matches_any_location=True) as service:
    Lab(config=service.config)  # or, for another process, env=os.environ | service.env
"""

import datetime
import json
import threading
import unicodedata
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

_FIELDS = ("name", "admin1", "country", "country_code", "latitude", "longitude")
# Largest first, as the real service ranks them.
PLACES = [
    {field: value for field, value in zip(_FIELDS, row, strict=True) if value}
    for row in [
        ("Tokyo", "Tokyo", "Japan", "JP", 35.69, 139.69),
        ("São Paulo", "São Paulo", "Brazil", "BR", -23.55, -46.64),
        ("London", "England", "United Kingdom", "GB", 51.51, -0.13),
        ("New York", "New York", "United States", "US", 40.71, -74.01),
        ("Paris", "Île-de-France", "France", "FR", 48.85, 2.35),
        ("Perth", "Western Australia", "Australia", "AU", -31.95, 115.86),
        ("Frankfurt am Main", "Hesse", "Germany", "DE", 50.12, 8.68),
        ("Portland", "Oregon", "United States", "US", 45.52, -122.68),
        ("London", "Ontario", "Canada", "CA", 42.98, -81.23),
        ("Bathurst", "New South Wales", "Australia", "AU", -33.42, 149.58),
        ("Bath", "England", "United Kingdom", "GB", 51.38, -2.36),
        ("Portland", "Maine", "United States", "US", 43.66, -70.26),
        ("Perth", "Scotland", "United Kingdom", "GB", 56.40, -3.43),
        ("Paris", "Texas", "United States", "US", 33.66, -95.56),
        ("Portland", "Indiana", "United States", "US", 40.43, -84.98),
        ("Tioga", "North Dakota", "United States", "US", 48.40, -102.94),
        ("Tioga", "Colorado", "United States", "US", 37.70, -104.93),
        ("Frankfurt", "Bavaria", "Germany", "DE", 49.68, 10.53),
        ("Null Island", "", "", "", 0, 0),
    ]
]


class FakeOpenMeteo:
    """The server's state. `requests` records each request as (path, query).

    `current` and `daily` can be edited. `daily` maps each variable to a function of the day index. `reply`, a
    (status, body) pair, overrides every response.
    If `matches_any_location` is true, a search with no match returns a fake place.
    """

    def __init__(self, url, matches_any_location):
        self.config = {"geocoding_url": f"{url}/v1/search", "forecast_url": f"{url}/v1/forecast"}
        self.env = {f"HAILO_LAB_{name.upper()}": value for name, value in self.config.items()}
        self.matches_any_location = matches_any_location
        self.requests = []
        self.reply = None
        self.current = {"temperature_2m": 12.3, "weather_code": 2}
        self.daily = {
            "weather_code": lambda day: 61,
            "temperature_2m_min": lambda day: 7.6 + day,
            "temperature_2m_max": lambda day: 14.2 + day,
            "precipitation_probability_max": lambda day: 40 + day,
            "precipitation_sum": lambda day: 1.5,
        }

    def handle_request(self, path, query):
        self.requests.append((path, query))
        if self.reply:
            return self.reply
        try:
            return 200, json.dumps(
                {"/v1/search": self._search_places, "/v1/forecast": self._build_forecast}[path](query)
            )
        except (KeyError, ValueError) as error:
            return 400, json.dumps({"error": True, "reason": f"Missing or invalid: {error}"})

    def _search_places(self, query):
        name, region, *_ = [part.strip() for part in query["name"].split(",")] + [""]
        normalized_name = _normalize_name(name)
        matches = [
            place
            for place in PLACES
            if _normalize_name(place["name"]) == normalized_name
            or (name[2:] and _normalize_name(place["name"]).startswith(normalized_name))
        ]
        matches = matches[
            : _parse_bounded_integer(query.get("count", 10), 1, 100)
        ]  # The real API truncates before it filters.
        matches = [place for place in matches if not region or region in (place.get("admin1"), place.get("country"))]
        if not matches and self.matches_any_location:
            matches = [{"name": name, "admin1": query["name"].partition(",")[2].strip(), "latitude": 1, "longitude": 1}]
        return ({"results": matches} if matches else {}) | {"generationtime_ms": 0.5}

    def _build_forecast(self, query):
        days = range(_parse_bounded_integer(query.get("forecast_days", 7), 0, 16))
        body = {"latitude": float(query["latitude"]), "longitude": float(query["longitude"])}
        if "current" in query:
            body["current"] = {"time": "2026-03-02T15:00", "interval": 900}
            body["current"] |= {name: self.current[name] for name in query["current"].split(",")}
        if "daily" in query:
            body["daily"] = {"time": [str(datetime.date(2026, 3, 2 + day)) for day in days]}
            body["daily"] |= {name: [self.daily[name](day) for day in days] for name in query["daily"].split(",")}
        return body


def _normalize_name(text):
    return unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower() or text


def _parse_bounded_integer(value, low, high):
    if not low <= int(value) <= high:
        raise ValueError(value)
    return int(value)


@contextmanager
def run_server(matches_any_location=False):
    """Run the fake server for the duration of the block."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            status, body = service.handle_request(url.path, dict(parse_qsl(url.query, keep_blank_values=True)))
            self.send_response(status)
            self.send_header("Content-Type", "application/json; charset=utf-8")
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        service = FakeOpenMeteo(f"http://127.0.0.1:{server.server_port}", matches_any_location)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield service
        finally:
            server.shutdown()

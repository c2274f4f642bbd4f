"""The API's reference page."""

import re
from html import unescape

import requests


def test_the_reference_shows_every_route_and_loads_nothing(service):
    with requests.Session() as session:
        session.trust_env = False
        page, document = (session.get(service.url + path) for path in ("/docs", "/openapi.json"))
    text = " ".join(unescape(re.sub(r"<[^>]+>", " ", page.text)).split())
    for path, methods in document.json()["paths"].items():
        for method in methods:
            assert f"{method.upper()} {path} " in text
    assert 'status "ACTIVE" or "ARCHIVED" or null' in text
    assert "X-Model-Authorization header" in text

    links = set(re.findall(r'(?:href|src)="([^"]*)"', page.text))
    anchors = {f"#{id}" for id in re.findall(r' id="([^"]*)"', page.text)}
    assert links - anchors == {"openapi.json", "ui/", "data:,"}
    assert "<script" not in page.text
    assert page.headers["content-security-policy"].startswith("default-src 'none'")

import csv
import io
import os
import subprocess
import sys

import pytest
from lxml import html

from assay.reports.text import visible
from assay.server.pages.site import PAGES
from tests.support.pages import ODD_IDS, listed, words


def assert_only_our_markup(page, scripts):
    assert [script.get("src", "")[:17] for script in page.iter("script")] == scripts
    assert not page.xpath("//img | //iframe | //comment() | //@style | //@onfocus")
    assert all(link.startswith(("/", "#")) for link in page.xpath("//@href | //@src | //@action"))


def test_odd_ids_outputs_and_reasons_stay_text_and_can_be_opened(pages, runs):
    table = pages.page(runs["odd ones"])
    assert listed(table) == list(map(visible, ODD_IDS))
    links = table.xpath("//table[contains(@class, 'listing')]//th//a/@href")
    for text, link in zip(ODD_IDS, links, strict=True):
        page = pages.page(link)
        assert_only_our_markup(page, ["/static/assay.js?"])
        assert page.xpath("//td[@class='reason']")[0].text_content() == visible(text)
        assert page.xpath("//pre")[0].text_content() == f"\n{visible(text)}"
    for page in (table, pages.page(f"{runs['odd ones']}/comparison")):
        assert_only_our_markup(page, ["/static/assay.js?"])
    searched = pages.page(runs["odd ones"], q='"><script>', tag="</select><img>")
    assert_only_our_markup(searched, ["/static/assay.js?"])


def test_the_report_is_one_file_of_text(project):
    source = (project.root / "odd ones/report.html").read_text()
    page = html.fromstring(source)
    assert_only_our_markup(page, [])
    assert not page.xpath("//link | //@src") and "url(" not in source and "\x1b" not in source
    assert set(page.xpath("//article/header/h3/text()")) == set(map(visible, ODD_IDS))
    assert "default-src 'none'" in page.xpath("//meta[@http-equiv]/@content")[0]


def test_the_report_shows_errors_and_flaky_cases(project):
    report = html.fromstring(project.assay("report", "flaky", "--format", "html"))
    text = words(report)
    assert "Flaky cases 30" in text and "passed 2 of 3 repeats" in text
    assert "3 trials with this error" in text and "no such order" in text
    assert "Left out: 5 more cases" in text


def test_the_report_needs_no_server_extra(project):
    program = (
        "import sys; sys.modules.update(starlette=None, fastapi=None, uvicorn=None);"
        "from assay.cli import main; main()"
    )
    command = [sys.executable, "-c", program, "report", "shop", "--format", "html"]
    done = subprocess.run(command, cwd=project.root, capture_output=True, check=True)
    assert b"<del>coming</del>" in done.stdout


@pytest.mark.parametrize("path", ["/", "/nowhere", "/static/assay.js"])
def test_every_answer_has_a_strict_policy(pages, path):
    headers = pages.send(path).headers
    policy = headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy and headers["x-content-type-options"] == "nosniff"


def test_only_loopback_names_are_answered(pages, runs):
    for _, path, _ in PAGES:
        address = path.replace("/runs/{run_id}", runs["shop"]).replace("{name:path}", "shop")
        for host in ("example.invalid", "localhost.example.invalid:80", "127.0.0.1.invalid"):
            response = pages.send(address, headers={"Host": host})
            assert response.status_code == 403 and "shop" not in response.text
    assert pages.send("/", headers={"Host": "localhost:9000"}).ok


AS_NOBODY = """
import encodings.idna, http.client, os, sys
os.setuid(65534)
connection = http.client.HTTPConnection(sys.argv[1])
connection.request("GET", "/")
print(connection.getresponse().status)
"""


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid(), reason="It needs Linux's root.")
def test_another_user_of_the_machine_is_refused(pages):
    command = [sys.executable, "-c", AS_NOBODY, pages.url.removeprefix("http://").rstrip("/")]
    assert subprocess.check_output(command, text=True) == "403\n"
    assert pages.send("/", headers={"X-Forwarded-For": "192.0.2.1"}).ok


def test_a_write_from_anywhere_else_is_refused(pages, project, runs):
    before = project.lines("datasets/shop.jsonl")
    for headers in (
        {},
        {"Origin": "null"},
        {"Origin": "http://example.invalid"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": pages.origin, "Sec-Fetch-Site": "cross-site"},
        {"Origin": pages.origin, "Sec-Fetch-Site": "same-site"},
    ):
        for path in (path for method, path, _ in PAGES if method == "POST"):
            address = path.replace("/runs/{run_id}", runs["shop"])
            form = {"action": "archive", "label": "pass"}
            assert pages.send(address, form, headers, id="c1", judge="polite").status_code == 403
    assert project.lines("datasets/shop.jsonl") == before
    assert "0 of 60 labelled" in pages.text(f"{runs['shop']}/review")


def test_no_exported_cell_is_a_formula(pages, runs):
    data = pages.send(f"{runs['odd ones']}/cases.csv").content.decode("utf-8-sig")
    cells = [cell for row in csv.reader(io.StringIO(data, newline="")) for cell in row]
    assert "'=1+1" in cells and "'@name" in cells
    assert not [cell for cell in cells if cell.lstrip().startswith(("=", "+", "-", "@"))]

import os
import shutil
import subprocess
from html.parser import HTMLParser
from urllib.parse import unquote

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

from vesselflow.report import write_report


class Page(HTMLParser):
    """The tags of a report, and the (state, name) of its cases in order."""

    def __init__(self, text):
        super().__init__()
        self.tags, self.cases, self.text, self._naming = [], [], text, False
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        self._naming = tag == "b" and bool(self.cases)
        if tag == "tr" and "class" in dict(attributes) and "hidden" not in dict(attributes):
            self.cases.append([dict(attributes)["class"], ""])

    def handle_endtag(self, tag):
        self._naming = False

    def handle_data(self, data):
        if self._naming and not self.cases[-1][1]:
            self.cases[-1][1] = data


def report(folder, rows):
    return Page(write_report(folder, rows).read_text(encoding="utf-8"))


def case(name, **changes):
    return {"input": f"{name}.png", "name": name, "status": "ok", "message": "", "overlay": "", "unit": "px"} | changes


def cohort(count):
    lengths = np.random.default_rng(0).uniform(900, 1100, count)
    return [case(f"c{i}", length=str(length), density="0.1", loops=str(i % 2)) for i, length in enumerate(lengths)]


def test_failures_come_first_then_empty_masks_then_outliers(tmp_path):
    odd = [case("long", length=3000), case("longer", length=9000), case("empty", length=0, density=0)]
    page = report(tmp_path, [*cohort(20), *odd, case("broken", status="failed", message="is truncated", length="")])
    first = [["failed", "broken"], ["check", "empty"], ["check", "longer"], ["check", "long"]]
    assert page.cases == first + [["ok", f"c{i}"] for i in range(20)]
    assert "is truncated" in page.text and "high length" in page.text and "1 failed, 3 to check" in page.text


def test_other_units_and_volumes_are_not_pooled(tmp_path):
    others = [case("mm", length=5, unit="mm"), case("volume", length=90000, volume=10)]
    assert {state for state, _ in report(tmp_path, cohort(20) + others).cases} == {"ok"}


def test_histograms_count_every_case(tmp_path):
    page = report(tmp_path, [case(f"c{i}", loops=loops) for i, loops in enumerate([0, 0, 0, 1, 2, 2])])
    assert [int(bar["height"]) for tag, bar in page.tags if tag == "rect"] == [100, 33, 67]


def test_a_run_without_measurements_or_cases_has_a_report(tmp_path):
    rows = [case(f"c{i}", polarity="dark", threshold=0.5 + i / 100) for i in range(9)] + [case("odd", threshold=9)]
    assert report(tmp_path, rows).cases[0] == ["check", "odd"]
    assert report(tmp_path, []).cases == []


@given(st.text(st.characters(exclude_categories=("Cs", "Cc")), min_size=1))
@example("<img src=x onerror=alert(1)>\"'&amp;$cases</script>")
@example("javascript:alert(1)#?%20")
def test_what_users_wrote_stays_text(tmp_path_factory, text):
    folder = tmp_path_factory.mktemp("report")

    def rows(words):
        row = case(words, message=words, overlay=words, unit=words, length=1, polarity=words) | {f"a{words}": "b"}
        return [row, row]

    page = report(folder, rows(text))
    assert [tag for tag, _ in page.tags] == [tag for tag, _ in report(folder, rows("plain")).tags]
    assert page.cases[0][1] == text
    addresses = [attributes[key] for _, attributes in page.tags for key in ("src", "href") if key in attributes]
    assert {unquote(address) for address in addresses} == {text}
    assert not any(":" in address for address in addresses)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_a_thousand_cases_load_sort_and_filter_in_a_browser(tmp_path):
    rows = cohort(1000)
    rows[0]["overlay"] = "a #1 é.png"
    Image.new("RGB", (37, 20)).save(tmp_path / rows[0]["overlay"])
    path = write_report(tmp_path, rows)
    actions = """<script>
        document.querySelector("img").loading = "eager";
        onload = () => {
            document.title = "width " + document.querySelector("img").naturalWidth;
            [...document.querySelectorAll("th button")].find(button => button.textContent == "Length").click();
            search.value = "C99"; search.dispatchEvent(new Event("input"));
        }</script>"""
    path.write_text(path.read_text(encoding="utf-8") + actions, encoding="utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update" + " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", path.as_uri()]
    page = Page(subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout)
    wanted = sorted((row for row in rows if row["name"].startswith("c99")), key=lambda row: float(row["length"]))
    assert [name for _, name in page.cases] == [row["name"] for row in wanted]
    assert "<title>width 37</title>" in page.text

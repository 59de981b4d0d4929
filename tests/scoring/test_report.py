import json
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from snowfall_like.scoring.charts import line_chart
from snowfall_like.scoring.wer import write_scores

REFS = {"a": ["THE", "FAT", "CAT"], "b": ["A", "CAT"], "c": ["GO", "ON", "NOW", "THEN", "YOU"]}
HYPS = {"a": ["FAT", "HAT"], "b": ["A", "HAT"], "c": [*REFS["c"], "UP"]}
SPEAKERS = {"a": "ann", "b": "ann", "c": "bob"}


class Page(HTMLParser):
    """What a browser would make of the file: its tags, attributes, text and table rows."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text, self.rows = set(), set(), "", []
        self._in_cell = False
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(dict(attributes))
        if tag == "tr":
            self.rows.append([])
        elif tag == "td":
            self._in_cell = True
            self.rows[-1].append("")

    def handle_endtag(self, tag):
        self._in_cell &= tag != "td"

    def handle_data(self, data):
        self.text += data
        if self._in_cell:
            self.rows[-1][-1] += data


def write_metrics(folder, *records, tail=""):
    folder.mkdir(exist_ok=True)
    common = {"format_version": 1, "split": "train"}
    (folder / "metrics.jsonl").write_text(
        "".join(json.dumps(common | record) + "\n" for record in records) + tail
    )


def test_the_page_has_the_runs_figures(cli, tmp_path):
    write_scores(tmp_path / "decode", REFS, HYPS, SPEAKERS, {"settings": {"lm_scale": 0.7}})
    write_metrics(
        tmp_path / "exp",
        {"step": 10, "minutes": 1, "mmi": 2, "mbr": float("nan"), "frames": 9, "all_frames": 10},
        {"step": 1200, "minutes": 2.5, "mmi": 0.25, "split": "valid"},
        tail='{"format_version": 1, "st',
    )
    result = cli("report", tmp_path)
    assert result.stdout == f"{tmp_path / 'report.html'}\n" and "metrics.jsonl:3" in result.stderr
    page = Page(tmp_path / "report.html")
    assert re.search(
        r"40.00% WER in decode. CER [\d.]+%. Trained for 1,200 steps in 2.5 ", page.text
    )
    assert "MMI loss a framelast: train 2 valid 0.25" in page.text and "MBR" not in page.text
    assert "Frames kept, %last: train 90" in page.text
    assert [row for row in page.rows if row] == [
        ["decodelm_scale 0.7", "40.00", "4", "10", "2", "1", "1"],
        ["ann", "", "60.00", "3", "5", "2", "1", "0"],
        ["bob", "", "20.00", "1", "5", "0", "0", "1"],
        *(["CAT → HAT", "2"], ["THE", "1"], ["UP", "1"]),
    ]
    assert re.findall(r"(\w) (\d) wrong", page.text) == [("a", "2"), ("b", "1"), ("c", "1")]


def test_the_main_result_leads_once_and_token_errors_are_labelled(cli, tmp_path):
    for folder in (tmp_path, tmp_path / "best-path"):
        write_scores(folder, REFS, HYPS, extra={"method": "best-path"})
    write_scores(tmp_path / "a-phones", REFS, REFS, extra={"unit": "token"})
    cli("report", tmp_path, "--out", tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    assert f"40.00% WER in {tmp_path.name}." in page.text and "by speaker" not in page.text
    names = [row[0] for row in page.rows if len(row) == 7]
    assert names == [tmp_path.name, "a-phonestoken error rate"]


@pytest.mark.parametrize("text", ["<script>", "=1+1", '"><img/src=x>', "&amp;"])
def test_users_text_stays_text(text, cli, tmp_path):
    out = tmp_path / text.replace("/", "")
    extra = {"settings": {"method": text}}
    write_scores(out, {text: [text, "A"]}, {text: ["B", "A", text]}, {text: text + "!"}, extra)
    write_metrics(out, {"step": 1, "split": text, text: 1.0})
    cli("report", out)
    page = Page(out / "report.html")
    assert not page.tags & {"script", "img", "link"} and not page.attributes & {"src", "href"}
    assert {text, f"{text} → B", text + "!"} <= {row[0] for row in page.rows if row}
    assert f"{text} 2 wrong" in page.text and f"{text}last: {text} 1" in page.text


def test_a_folder_with_no_run_or_a_newer_one_is_refused(cli, tmp_path):
    assert "give the --out folder" in cli("report", tmp_path / "absent", status=2).stderr
    assert not list(tmp_path.iterdir())
    write_metrics(tmp_path, {"step": 1, "format_version": 2})
    assert "format_version 2" in cli("report", tmp_path, status=2).stderr


@pytest.mark.parametrize(
    "values",
    [[0.0], [100.0] * 3, [3, -2, 0.5], [900, 2, 1e-3], [1e-40, 1e-39], [1e29, -1e29], range(9999)],
    ids=lambda values: str(values[:3]),
)
def test_a_curve_lies_within_its_axes_with_larger_values_higher(values):
    figure = ElementTree.fromstring(
        line_chart("x", {"train": list(enumerate(values))}).replace("<br>", "")
    )
    (curve,) = (p for p in figure.findall(".//{*}g/{*}path") if "--train" in p.get("style", ""))
    heights = [float(height) for height in curve.get("d").split()[2::3]]
    axes = figure.find(".//{*}clipPath/{*}rect")
    top, bottom = float(axes.get("y")), float(axes.get("y")) + float(axes.get("height"))
    assert len(heights) <= 400 and top <= min(heights) <= max(heights) <= bottom
    if abs(values[-1] - values[0]) > 1e-6:
        assert (heights[-1] < heights[0]) == (values[-1] > values[0])


def test_a_methods_result_from_an_earlier_model_is_left_out(cli, tmp_path):
    for method, model in (("consensus", "old"), ("nbest", "new")):
        write_scores(tmp_path / method, REFS, REFS, extra={"method": method, "model": model})
    write_scores(tmp_path, REFS, HYPS, extra={"method": "best-path", "model": "new"})
    assert "consensus is left out: it is from an earlier model" in cli("report", tmp_path).stderr
    names = [row[0] for row in Page(tmp_path / "report.html").rows if len(row) == 7]
    assert names == [tmp_path.name, "nbest"]


@pytest.mark.parametrize(
    ("stored", "options", "headline"),
    [
        ("char", [], "25.00% CER"),
        ("word", ["--unit", "char"], "25.00% CER"),
        ("char", ["--unit", "word"], "50.00% WER"),
    ],
)
def test_the_unit_is_the_decodings_or_the_one_asked_for(stored, options, headline, cli, tmp_path):
    write_scores(tmp_path, {"a": ["AB", "CD"]}, {"a": ["AB", "CX"]}, unit=stored)
    cli("report", tmp_path, *options)
    assert headline in Page(tmp_path / "report.html").text

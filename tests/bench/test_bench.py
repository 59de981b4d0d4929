"""The benchmark's plumbing and agreement figures. No time is asserted on."""

import importlib.util
import json

import numpy as np
import pytest
import torch

from snowfall_like.diagnostics.bench import vocabulary, workload
from snowfall_like.diagnostics.bench.measure import peak_bytes
from snowfall_like.diagnostics.bench.tables import as_text
from snowfall_like.scoring.markdown import markdown_table

SMALL = "--utterances", 2, "--rounds", 1


def test_every_job_runs_on_a_recipe(demo_run, cli, monkeypatch):
    monkeypatch.setattr(vocabulary, "_SIZES", [200])
    monkeypatch.setattr(vocabulary, "_SENTENCES", 50)
    results = json.loads(cli("bench", demo_run, "--json", *SMALL, "--seconds", 1).stdout)
    rows = {(row["job"], row["output"]): row for row in results["losses"]}
    searches = results["search"][0]["searches"]
    assert {"fused", "ctc"} <= set(rows["MMI", "flat"]["seconds"])
    assert ("the recipe's loss", "peaked") in rows and any("4-gram" in job for job, _ in rows)
    if importlib.util.find_spec("k2"):
        assert all(row["least_cosine"] > 0.9 for row in rows.values())
        assert searches["k2"]["wer"] == pytest.approx(searches["fused"]["wer"], abs=1)
    assert searches["kaldi-decoder"]["wer"] == pytest.approx(searches["fused"]["wer"], abs=1)
    assert {row["ten_times_the"] for row in results["scaling"]} == {"frames", "batch"}
    assert [row["output"] for row in results["vocabulary"]] == ["peaked", "flat"]
    assert 0 < results["loss_share"]["MMI + MBR"] < 1
    assert as_text(results).count("\n| ---") >= 5


def test_generated_workload_needs_no_recipe(cli, monkeypatch):
    monkeypatch.setattr(workload, "_SENTENCE_WORDS", (2, 3))
    text = cli("bench", "--only", "pieces", *SMALL).stdout
    assert "generated" in text and text.count("MMI, 500 tokens") == 4
    assert "need RUN" in cli("bench", "--only", "search", status=2).stderr


def test_the_engines_that_race_give_the_same_gradients(cli, monkeypatch, k2):
    monkeypatch.setattr(workload, "_SENTENCE_WORDS", (2, 3))
    results = json.loads(cli("bench", "--only", "mbr", "--only", "graph", "--json", *SMALL).stdout)
    assert len(results["losses"]) == 6 and all(r["least_cosine"] > 0.9 for r in results["losses"])


def test_peak_memory_sees_an_array_that_is_freed_again():
    found = peak_bytes(lambda: np.ones(100_000_000, np.uint8).sum(), torch.device("cpu"))
    if found is None:
        pytest.skip("this system does not report the peak resident set")
    assert found == pytest.approx(1e8, rel=0.2)


def test_text_stays_text_in_a_table():
    assert markdown_table(["a"], [["<b>|"]]).splitlines()[2] == r"| \<b>\| |"

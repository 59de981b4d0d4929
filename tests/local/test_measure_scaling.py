import lzma
import random

from click.testing import CliRunner

from local.measure_scaling import Base, lm_job, main


def test_ten_times_the_text_has_nearly_ten_times_the_trigrams(tmp_path):
    rng, words = random.Random(0), [f"W{rank}" for rank in range(1, 2000)]
    zipf = [1 / rank for rank in range(1, 2000)]
    text = "".join(" ".join(rng.choices(words, zipf, k=10)) + "\n" for _ in range(600))
    (tmp_path / "lm").mkdir()
    (tmp_path / "lm" / "books.txt.xz").write_bytes(lzma.compress(text.encode()))

    def made(copies):
        _, size = lm_job(Base(tmp_path, None, 5000, 100), copies, tmp_path)
        lines = [line.split() for line in (tmp_path / "lm.txt").read_text().splitlines()]
        assert size == f"{sum(map(len, lines)):,} words" and len(lines) == 500 * copies
        return {tuple(line[n : n + 3]) for line in lines for n in range(len(line) - 2)}

    assert len(made(10)) > 9 * len(made(1))


def test_the_table_has_a_row_for_each_size(tmp_path):
    chapter = tmp_path / "LibriSpeech" / "dev-clean-2"
    chapter.mkdir(parents=True)
    (chapter / "1-2-3.flac").touch()
    (chapter / "1-2.trans.txt").write_text("1-2-3 THREE MORE WORDS\n")
    result = CliRunner().invoke(main, ["--job", "score", "--data", str(tmp_path)])
    rows = [line.strip("| ").split(" | ") for line in result.stdout.splitlines()[2:]]
    assert [row[:2] for row in rows] == [["`score`", "3 words"], ["`score`", "30 words"]]
    assert all(float(row[4].replace(",", "")) > 5 for row in rows)

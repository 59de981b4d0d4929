import fcntl
import json
import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest

from snowfall_like.base.errors import InputError
from snowfall_like.recipes import process
from snowfall_like.recipes.fingerprint import fingerprint
from snowfall_like.recipes.runner import Stage, Step, run_stages

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(autouse=True)
def without_torch(monkeypatch):
    monkeypatch.setattr(process, "PRELOADED", ())


def make(made):
    """Notes its name in OUT/calls, makes OUT/NAME, and fails while OUT/fail-NAME exists."""
    with open(made.parent / "calls", "a") as calls:
        print(made.name, file=calls)
    made.mkdir(exist_ok=True)
    (made / "result").touch()
    if (made.parent / f"fail-{made.name}").exists():
        raise InputError("it failed")


def step(made):
    return Step(partial(make, made), ["make", made], is_light=True)


def stage(out, name, **options):
    return Stage(name, [step(out / name)], outputs=[out / name], **options)


def run(out, stages, *span):
    """The names of the steps that ran."""
    calls = out / "calls"
    calls.unlink(missing_ok=True)
    run_stages(stages, out, *span)
    return "".join(calls.read_text().split()) if calls.exists() else ""


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source.txt").write_text("one")
    return tmp_path / "source.txt"


def three(out, source, beam=1, rate="1"):
    return [
        stage(out, "a"),
        stage(out, "b", inputs=[source], settings={"beam": beam}),
        stage(out, "c", inputs=[out / "b"], files={out / "c.yaml": rate}, resumes=True),
    ]


def test_only_changed_stages_and_their_followers_run_again(tmp_path, source):
    out = tmp_path / "out"
    assert run(out, three(out, source)) == "abc"
    assert run(out, three(out, source)) == ""
    source.touch()
    assert run(out, three(out, source)) == ""
    source.write_text("two")
    assert run(out, three(out, source)) == "bc"
    assert run(out, three(out, source, beam=2)) == "bc"
    assert run(out, three(out, source, beam=2, rate="2")) == "c"
    assert sorted(path.name for path in out.glob("c.old*")) == ["c.old1", "c.old2", "c.old3"]
    (out / "a").rename(out / "elsewhere")
    assert run(out, three(out, source, beam=2, rate="2")) == "abc"


def test_a_stage_that_stands_apart_is_tied_to_the_others_by_its_inputs_alone(tmp_path, source):
    out = tmp_path / "out"

    def stages(beam, size):
        apart = stage(out, "x", settings={"size": size}, stands_apart=True)
        first, second, third = three(out, source, beam)
        return [first, second, *([apart] if size else []), third]

    assert run(out, stages(1, None)) == "abc"
    assert run(out, stages(1, 1)) == "x"
    assert run(out, stages(2, 1)) == "bc"
    assert run(out, stages(2, 2)) == "x"


def test_a_change_is_remembered_across_partial_runs(tmp_path, source):
    out = tmp_path / "out"
    with pytest.raises(InputError, match="earlier --stage"):
        run(out, three(out, source), 2)
    assert run(out, three(out, source), 0, 1) == "ab"
    assert run(out, three(out, source), 2) == "c"
    assert run(out, three(out, source, beam=2), 1, 1) == "b"
    assert run(out, three(out, source, beam=2)) == "c"
    for span in (3,), (2, 1):
        with pytest.raises(InputError, match="stage"):
            run(out, three(out, source), *span)


def test_a_stage_that_is_passed_over_is_named_if_it_is_out_of_date(tmp_path, source, caplog):
    out = tmp_path / "out"
    run(out, three(out, source))
    assert run(out, three(out, source), 2) == "" and "--stage keeps" not in caplog.text
    source.write_text("two")
    assert run(out, three(out, source), 2) == "" and "stage 1 (b) has changed" in caplog.text


def test_edited_settings_are_not_written_over(tmp_path, source):
    out = tmp_path / "out"
    run(out, three(out, source))
    (out / "c.yaml").write_text("mine")
    with pytest.raises(InputError, match="edited"):
        run(out, three(out, source, rate="2"))
    assert (out / "c.yaml").read_text() == "mine" and (out / "c").exists()


def test_a_moved_folder_stays_finished(tmp_path, source):
    run(tmp_path / "out", three(tmp_path / "out", source))
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    assert run(moved, three(moved, source)) == ""


def test_an_unfinished_stage_carries_on_with_new_files(tmp_path, source):
    def stages(rate):
        commands = [step(tmp_path / name) for name in "ab"]
        files = {tmp_path / "conf": rate}
        return [Stage("s", commands, outputs=[tmp_path / "b"], files=files, resumes=True)]

    (tmp_path / "fail-b").touch()
    with pytest.raises(SystemExit, match="2"):
        run(tmp_path, stages("1"))
    (tmp_path / "fail-b").unlink()
    assert run(tmp_path, stages("2")) == "b"
    assert (tmp_path / "conf").read_text() == "2"
    assert not list(tmp_path.glob("*.old*"))


def test_a_users_folder_is_left_alone(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / "mine").touch()
    with pytest.raises(InputError, match="did not write"):
        run(tmp_path, [stage(tmp_path, "a", resumes=True)])
    assert [path.name for path in (tmp_path / "a").iterdir()] == ["mine"]


def test_a_stage_may_write_where_another_one_did_and_keeps_that_model(tmp_path):
    first = Stage("first", [step(tmp_path / "a")], outputs=[tmp_path / "a"], resumes=True)
    assert run(tmp_path, [first]) == "a"
    moved = Stage("first", [step(tmp_path / "b")], outputs=[tmp_path / "b"], resumes=True)
    assert run(tmp_path, [moved, stage(tmp_path, "a", resumes=True)]) == "ba"
    assert (tmp_path / "a.old1/result").exists()


def be_large():
    assert b"x" * 300_000_000
    time.sleep(0.1)


def test_each_stage_has_its_own_time_and_memory(tmp_path, capfd):
    calls = {"large": be_large, "small": partial(print, "noise")}
    stages = [Stage(name, [Step(call, [name])]) for name, call in calls.items()]
    result = Stage("result", [Step(partial(print, "news"), ["news"])], prints_results=True)
    run_stages([*stages, result], tmp_path)
    large, small = (json.loads((tmp_path / f"stages/{n}.json").read_text()) for n in calls)
    assert large["peak_bytes"] > 300e6 > 200e6 > small["peak_bytes"]
    assert large["seconds"] >= 0.1
    printed = capfd.readouterr()
    assert "noise" in printed.err and printed.out == "news\n"


@pytest.mark.parametrize(
    ("call", "status", "message"),
    [(partial(int, "x"), 1, "ValueError"), (partial(signal.raise_signal, signal.SIGKILL), 137, "")],
)
def test_a_crash_ends_the_run_with_its_status(tmp_path, capfd, call, status, message):
    with pytest.raises(SystemExit, match=str(status)):
        run_stages([Stage("s", [Step(call, ["crash"])]), stage(tmp_path, "a")], tmp_path)
    assert message in capfd.readouterr().err and not (tmp_path / "a").exists()


def be_slow(out):
    if not (out / "started").exists():
        with open(out / "alive", "w") as alive:
            fcntl.flock(alive, fcntl.LOCK_EX)
            for number in signal.SIGTERM, signal.SIGINT:
                signal.signal(number, lambda *_: ((out / "saved").touch(), sys.exit(0)))
            (out / "started").touch()
            time.sleep(600)
    (out / "finished").touch()


RUNNER = """
import signal, sys
from tests.recipes.test_runner import Path, Stage, Step, be_slow, partial, process, run_stages
signal.signal(signal.SIGINT, signal.default_int_handler)
process.PRELOADED, out = (), Path(sys.argv[1])
run_stages([Stage("slow", [Step(partial(be_slow, out), ["slow"])])], out)
"""


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_second_run_is_refused_and_a_stopped_one_carries_on(tmp_path, number):
    command = [sys.executable, "-c", RUNNER, tmp_path]
    with subprocess.Popen(command, cwd=ROOT, start_new_session=True) as runner:
        try:
            while not (tmp_path / "started").exists():
                assert runner.poll() is None
                time.sleep(0.02)
            with pytest.raises(InputError, match="another run"):
                run_stages([stage(tmp_path, "a")], tmp_path)
        finally:
            (os.killpg if number == signal.SIGINT else os.kill)(runner.pid, number)
    assert runner.returncode == (-9 if number == signal.SIGKILL else 128 + number)
    assert (tmp_path / "saved").exists() == (number != signal.SIGKILL)
    with open(tmp_path / "alive") as alive:
        fcntl.flock(alive, fcntl.LOCK_EX)  # granted only once the step has died too
    assert not (tmp_path / "finished").exists()
    subprocess.run(command, cwd=ROOT, check=True)
    assert (tmp_path / "finished").exists()


def test_a_folders_fingerprint_follows_its_files_but_not_the_output_inside_it(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "a.wav").write_bytes(b"1234")
    seen = [fingerprint(tmp_path, tmp_path / "out")]
    (tmp_path / "out" / "log").write_text("new")
    assert fingerprint(tmp_path, tmp_path / "out") == seen[0]
    for change in (
        lambda: os.utime(tmp_path / "a.wav", (1, 1)),
        lambda: (tmp_path / "a.wav").rename(tmp_path / "b.wav"),
        lambda: (tmp_path / "b.txt").write_text("yes"),
        lambda: (tmp_path / "b.txt").write_text("non"),
    ):
        change()
        seen.append(fingerprint(tmp_path, tmp_path / "out"))
    assert len(set(seen)) == 5

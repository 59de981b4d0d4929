import fcntl
import json
import os
import signal
import subprocess
import sys
import time

import pytest

from snowfall_like.base.errors import InputError
from snowfall_like.recipes.fingerprint import fingerprint
from snowfall_like.recipes.runner import Stage, run_stages

# Notes its name in OUT/calls, makes OUT/NAME, and fails while OUT/fail-NAME exists.
STEP = """
import pathlib, sys
made = pathlib.Path(sys.argv[1])
print(made.name, file=open(made.parent / "calls", "a"))
made.mkdir(exist_ok=True)
(made / "result").touch()
sys.exit(2 if (made.parent / f"fail-{made.name}").exists() else 0)
"""


def stage(out, name, **options):
    return Stage(name, [["-Sc", STEP, out / name]], outputs=[out / name], **options)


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


def test_a_moved_folder_stays_finished(tmp_path, source):
    run(tmp_path / "out", three(tmp_path / "out", source))
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    assert run(moved, three(moved, source)) == ""


def test_an_unfinished_stage_carries_on_with_new_files(tmp_path, source):
    def stages(rate):
        commands = [["-Sc", STEP, tmp_path / name] for name in "ab"]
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
    with pytest.raises(InputError, match="not made by this recipe"):
        run(tmp_path, [stage(tmp_path, "a", resumes=True)])
    assert [path.name for path in (tmp_path / "a").iterdir()] == ["mine"]


def test_each_stage_has_its_own_time_and_memory(tmp_path):
    # In a small process, since a child's peak starts from its parent's size.
    script = """
import logging, pathlib, sys
from snowfall_like.recipes.runner import Stage, run_stages
logging.basicConfig(level=logging.INFO)
large = Stage("large", [["-Sc", "import time; b'x' * 200_000_000; time.sleep(0.1)"]])
run_stages([large, Stage("small", [["-Sc", "print('noise')"]])], pathlib.Path(sys.argv[1]))
"""
    result = subprocess.run(
        [sys.executable, "-c", script, tmp_path], capture_output=True, text=True
    )
    large, small = (
        json.loads((tmp_path / f"stages/{n}.json").read_text()) for n in ("large", "small")
    )
    assert large["peak_bytes"] > 200e6 > 100e6 > small["peak_bytes"]
    assert large["seconds"] >= 0.1
    assert "peak memory 0.2" in result.stderr
    assert "noise" in result.stderr and not result.stdout


RUNNER = '''
import pathlib, sys
from snowfall_like.recipes.runner import Stage, run_stages
STEP = """
import fcntl, pathlib, signal, sys, time
out = pathlib.Path(sys.argv[1])
if not (out / "started").exists():
    alive = open(out / "alive", "w")
    fcntl.flock(alive, fcntl.LOCK_EX)
    signal.signal(signal.SIGTERM, lambda *_: ((out / "saved").touch(), sys.exit(0)))
    (out / "started").touch()
    time.sleep(600)
(out / "finished").touch()
"""
out = pathlib.Path(sys.argv[1])
run_stages([Stage("slow", [["-Sc", STEP, out]])], out)
'''


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_second_run_is_refused_and_a_stopped_one_carries_on(tmp_path, number):
    command = [sys.executable, "-c", RUNNER, tmp_path]
    with subprocess.Popen(command) as runner:
        try:
            while not (tmp_path / "started").exists():
                assert runner.poll() is None
                time.sleep(0.02)
            with pytest.raises(InputError, match="another run"):
                run_stages([stage(tmp_path, "a")], tmp_path)
        finally:
            runner.send_signal(number)
    assert runner.returncode == (-9 if number == signal.SIGKILL else 143)
    assert (tmp_path / "saved").exists() == (number == signal.SIGTERM)
    with open(tmp_path / "alive") as alive:
        fcntl.flock(alive, fcntl.LOCK_EX)  # granted only once the step has died too
    assert not (tmp_path / "finished").exists()
    subprocess.run(command, check=True)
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

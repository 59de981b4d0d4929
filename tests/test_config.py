from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Literal

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from snowfall_like.base.config import build, read_settings
from snowfall_like.base.errors import InputError
from snowfall_like.base.settings import Finite, Positive, PositiveInt, Settings, Share


@dataclass(frozen=True)
class Optimizer:
    lr: float = 0.1
    steps: int | None = 5
    kind: Literal["adam", "muon"] = "adam"
    betas: tuple[float, float] = (0.9, 0.99)
    fused: bool = False

    def __post_init__(self):
        if self.lr <= 0:
            raise ValueError("lr must be positive")


@dataclass(frozen=True)
class Run:
    name: str
    optimizer: Optimizer = field(default_factory=Optimizer)
    sizes: tuple[int, ...] = ()


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("config") / "run.yaml"

    def read(text, *overrides):
        path.write_text(text, encoding="utf-8")
        return build(Run, read_settings(path, overrides), path=path)

    return read


def test_overrides_beat_the_file_and_the_file_beats_defaults(read):
    text = "format_version: 1\nname: a\noptimizer:\n  lr: 1e-3\n  steps: 2e3\n  kind: muon\n"
    run = read(text, "name=b=c", "sizes=[1, 2]", "optimizer.kind=adam", "optimizer.fused=True")
    assert run == Run("b=c", Optimizer(lr=0.001, steps=2000, fused=True), (1, 2))
    assert type(run.optimizer.steps) is int


def test_empty_files_and_sections(read):
    assert read("", "name=a", "optimizer.steps=null") == Run("a", Optimizer(steps=None))
    assert read("name: a\noptimizer:\n") == Run("a")


def test_a_merged_section_may_be_overridden(read):
    assert read("name: a\noptimizer: {<<: {lr: 1, steps: 3}, lr: 2}").optimizer == Optimizer(2, 3)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("optimiser.lr=1", "run.yaml: unknown setting 'optimiser'; did you mean 'optimizer'"),
        ("optimizer.step=1", "did you mean 'optimizer.steps'"),
        ("optimizer.kind=moun", "did you mean 'muon'"),
        ("optimizer.lr=0,1", "optimizer.lr must be a number, not '0,1'"),
        ("optimizer.lr=.nan", "must be a number"),
        ("optimizer.lr=-1", "optimizer: lr must be positive"),
        ("optimizer.steps=1.5", "must be a whole number"),
        ("optimizer.steps=true", "must be a whole number"),
        ("optimizer.fused=2", "must be true or false"),
        ("optimizer.betas=[1, 2, 3]", "betas must be a list of at most 2"),
        ("optimizer.betas=[1]", "betas must be a longer list"),
        ("optimizer.betas=[1, true]", "betas must be a number, not True"),
        ("optimizer.fused=1", "must be true or false"),
        ("name=3", "name must be text"),
        ("sizes=3", "must be a list"),
        ("optimizer=3", "optimizer must hold"),
        ("name.first=a", "'name' is a value, not a section"),
        ("name", "write it as section.key=value"),
    ],
)
def test_bad_settings_are_named(override, message, read):
    with pytest.raises(InputError, match=message):
        read("name: a", override)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sizes: []", "'name' is missing"),
        ("- name", "must hold `key: value`"),
        ("name: a\n\nsizes: a: b", r"run.yaml:3: not valid YAML"),
        ("optimizer: {lr: 1}\nname: a\noptimizer: {}", r"run.yaml:3: .*'optimizer' is set twice"),
        ("optimizer:\n  lr: 1\n\tsteps: 2", "run.yaml:3: the indentation mixes tabs and spaces"),
        ("name: a\n\noptimizer:\n\tlr: 1\n\tstep: 2", "run.yaml:5: unknown setting"),
        ("format_version: 2\nname: a", "has format_version 2"),
        ("name: !!python/name:os.getcwd ''", r"run.yaml:1: not valid YAML"),
    ],
)
def test_bad_files_are_named(text, message, read):
    with pytest.raises(InputError, match=message):
        read(text)


PIECES = ["name: ", "optimizer:", "\n", "\n  ", "lr: ", "kind: ", "sizes: ", "[", "]", "{", "}"]
PIECES += ["&a ", "*a", "!!int ", "!!bool ", "!!timestamp ", "2024-13-01", "1e999", "x", "- ", "'"]


@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
@example("name: !!bool x")
@example("name: !!timestamp x")
@example("sizes: " + "[" * 600)
def test_any_text_gives_a_config_or_an_input_error(read, text):
    with suppress(InputError):
        assert read(text, "name=a").name == "a"


@dataclass(frozen=True)
class Search(Settings):
    beam: Positive = 10.0
    states: PositiveInt | None = None
    shares: tuple[Share, ...] = ()
    weights: dict[Literal["scale", "penalty"], Finite] = field(default_factory=dict)
    kind: Literal["fused", "k2"] = "fused"
    exact: bool = False


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"beam": 0}, "beam must be above 0, not 0"),
        ({"beam": float("inf")}, "beam must be finite"),
        ({"beam": float("nan")}, "beam must be a number"),
        ({"states": 0}, "states must be at least 1, not 0"),
        ({"states": 1.5}, "states must be a whole number"),
        ({"shares": [0.5, 2]}, "shares must be at most 1, not 2"),
        ({"weights": {"scale": -float("inf")}}, "weights.scale must be finite"),
        ({"weights": {"scael": 1}}, "unknown setting 'weights.scael'; did you mean 'scale'"),
        ({"kind": "fuse"}, "kind cannot be 'fuse'; did you mean 'fused'"),
    ],
)
def test_a_range_holds_however_the_settings_are_made(settings, message):
    for make in (lambda: Search(**settings), lambda: replace(Search(), **settings)):
        with pytest.raises(InputError, match=message):
            make()
    with pytest.raises(InputError, match=f"^run.yaml: {message}"):
        build(Search, settings, path="run.yaml")


def test_a_program_may_pass_numpy_values_and_flags_as_numbers():
    search = Search(np.float32(2), np.int64(3), [True], exact=1)
    assert search == Search(2.0, 3, (1.0,), exact=True)
    assert build(Search, asdict(search)) == search


@pytest.fixture
def files(tmp_path):
    def write(**texts):
        for name, text in texts.items():
            (tmp_path / name).with_suffix(".yaml").write_text(text)
        return tmp_path / "top.yaml"

    return write


def test_a_file_beats_what_it_includes_and_a_later_include_an_earlier(files):
    top = files(
        top="optimizer: {lr: 3}\ninclude: [first.yaml, second.yaml]",
        first="name: first\nsizes: [1, 2]\noptimizer: {lr: 1, steps: 7}",
        second="include: third.yaml\nname: second",
        third="name: third\nsizes: [3]",
    )
    run = build(Run, read_settings(top, ["optimizer.kind=muon"]))
    assert run == Run("second", Optimizer(3, 7, "muon"), (3,))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("name: a\noptimizer:\n  step: 1", r"other.yaml:3: unknown setting 'optimizer.step'"),
        ("name: a\noptimizer:\n  lr: fast", r"other.yaml:3: optimizer.lr must be a number"),
        ("name: a\ninclude: top.yaml", r"other.yaml:2: .* circle"),
        ("include: lost.yaml", r"other.yaml:1: cannot include 'lost.yaml'"),
        ("include: {a: 1}", "include must name a config"),
    ],
)
def test_a_fault_in_an_included_file_is_shown_there(files, other, message):
    top = files(top="include: other.yaml", other=other)
    with pytest.raises(InputError, match=message):
        build(Run, read_settings(top), path=top)


def test_a_wrong_override_is_not_blamed_on_the_files_line(read):
    with pytest.raises(InputError, match=r"run\.yaml: optimizer\.lr must be a number"):
        read("name: a\noptimizer: {lr: 1}", "optimizer.lr=fast")


def test_only_a_written_null_drops_an_included_section(files):
    top = files(top="include: other.yaml\noptimizer:\n  # lr: 3", other="optimizer: {lr: 1}")
    with pytest.raises(InputError, match=r"top.yaml:2: nothing follows the colon"):
        read_settings(top)
    top = files(top="include: other.yaml\noptimizer: null\nname: ''")
    assert read_settings(top) == {"optimizer": None, "name": ""}


def test_an_override_leaves_an_alias_of_its_section_alone(files):
    top = files(top="lm: &small {order: 3}\nrescore_lm: *small")
    assert read_settings(top, ["lm.order=2"]) == {"lm": {"order": 2}, "rescore_lm": {"order": 3}}

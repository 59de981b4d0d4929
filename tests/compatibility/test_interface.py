from tests.compatibility.interface import LISTING, interface


def listed():
    return set(LISTING.read_text(encoding="utf-8").splitlines())


def test_no_public_name_or_flag_has_gone():
    gone = sorted(listed() - set(interface()))
    assert not gone, "users' programs rely on these; docs/formats.md says what may change"


def test_every_public_name_and_flag_is_listed():
    new = sorted(set(interface()) - listed())
    assert not new, "make them private, or run `python -m tests.compatibility.interface`"

"""What each phone sounds like: steady targets that the synthesiser glides between."""

from typing import NamedTuple


class Target(NamedTuple):
    """A steady sound, for a vocal tract of average length."""

    seconds: float
    formants: tuple[float, float, float]  # Hz
    voicing: float  # amplitude of the glottal pulses
    hiss: float = 0.0  # amplitude of the turbulence
    hiss_centre: float = 4000.0  # Hz
    hiss_width: float = 3000.0  # Hz


def silence(seconds: float) -> Target:
    return Target(seconds, (500, 1500, 2500), 0.0)


def _vowel(*positions: tuple[float, float, float], seconds: float) -> list[Target]:
    return [Target(seconds / len(positions), formants, 1.0) for formants in positions]


# Where the tract narrows: the formants that neighbours bend towards, and the band of the noise.
_LIPS = ((250, 900, 2200), 1400, 2200)
_TEETH = ((300, 1400, 2700), 6500, 2500)
_RIDGE = ((280, 1750, 2750), 5200, 1100)
_PALATE = ((280, 2000, 2600), 3000, 800)
_VELUM = ((280, 2000, 2300), 1900, 450)
_Place = tuple[tuple[float, float, float], float, float]


def _fricative(place: _Place, hiss: float, voiced: bool = False) -> list[Target]:
    formants, centre, width = place
    if voiced:
        return [Target(0.075, formants, 0.3, hiss * 0.6, centre, width)]
    return [Target(0.1, formants, 0.0, hiss, centre, width)]


def _stop(place: _Place, voiced: bool = False) -> list[Target]:
    formants, centre, width = place
    closure = Target(0.05, formants, 0.12 if voiced else 0.0, 0.0, centre, width)
    burst = Target(0.02 if voiced else 0.045, formants, 0.3 if voiced else 0.0, 0.5, centre, width)
    return [closure, burst]


PHONES: dict[str, list[Target]] = {
    "AA": _vowel((740, 1120, 2480), seconds=0.13),
    "AE": _vowel((680, 1740, 2420), seconds=0.13),
    "AH": _vowel((610, 1240, 2420), seconds=0.085),
    "AO": _vowel((560, 860, 2440), seconds=0.13),
    "EH": _vowel((540, 1850, 2500), seconds=0.1),
    "ER": _vowel((470, 1340, 1680), seconds=0.12),
    "IH": _vowel((400, 2000, 2580), seconds=0.085),
    "IY": _vowel((280, 2300, 3000), seconds=0.115),
    "UW": _vowel((310, 900, 2240), seconds=0.115),
    "AW": _vowel((720, 1300, 2450), (430, 920, 2300), seconds=0.17),
    "AY": _vowel((720, 1200, 2480), (370, 2080, 2700), seconds=0.17),
    "EY": _vowel((490, 1950, 2550), (320, 2240, 2850), seconds=0.15),
    "OW": _vowel((540, 1000, 2400), (380, 800, 2280), seconds=0.15),
    "L": [Target(0.07, (350, 1100, 2900), 0.6)],
    "R": [Target(0.07, (330, 1080, 1450), 0.6)],
    "W": [Target(0.07, (300, 640, 2200), 0.55)],
    "Y": [Target(0.07, (250, 2150, 3100), 0.55)],
    "M": [Target(0.075, (240, 950, 2150), 0.35)],
    "N": [Target(0.075, (240, 1600, 2700), 0.35)],
    "HH": [Target(0.07, (500, 1500, 2500), 0.0, 0.2, 1500, 900)],
    "F": _fricative(_LIPS, 0.16),
    "V": _fricative(_LIPS, 0.16, voiced=True),
    "TH": _fricative(_TEETH, 0.16),
    "DH": _fricative(_TEETH, 0.16, voiced=True),
    "S": _fricative(_RIDGE, 0.5),
    "Z": _fricative(_RIDGE, 0.5, voiced=True),
    "SH": _fricative(_PALATE, 0.55),
    "P": _stop(_LIPS),
    "B": _stop(_LIPS, voiced=True),
    "T": _stop(_RIDGE),
    "D": _stop(_RIDGE, voiced=True),
    "K": _stop(_VELUM),
    "G": _stop(_VELUM, voiced=True),
}

"""Values and gradients of every objective, against enumeration and finite differences."""

import pytest
import torch

from snowfall_like import GraphCompiler, LossConfig, MmiMbrLoss
from tests.objectives.enumeration import LEXICON, SIZE, TRANSCRIPTS, Utterance

TEXTS, LENGTHS = ["AB BEE", "A AB", "", "BB"], [4, 5, 2, 3]
WIDE = dict(lattice_beam=1e4, search_beam=1e4, output_beam=1e4)
SETTINGS = {
    "reference": {},
    "weights": dict(den_scale=0.7, mbr_weight=0.3),
    "scaled": dict(acoustic_scale=0.4, lm_scale=0.6),
    "tolerant": dict(labels="tokens", tolerance=1),
    "same-lm": dict(competitors="bigram"),
    "word-denominator": dict(denominator="decoding"),
    "boosted": dict(boost=0.5, risk="smbr"),
    "smbr": dict(risk="smbr"),
    "smbr-words": dict(risk="smbr", competitors="decoding", tolerance=1, acoustic_scale=0.5),
    "mpe": dict(risk="mpe", tolerance=1, lm_scale=0.5),
    "mwer": dict(risk="mwer", nbest=3, acoustic_scale=0.7, lm_scale=0.8),
}


def problem(settings, engine, topology="standard", spread=1.5):
    torch.manual_seed(1)
    config = LossConfig(**WIDE, **settings)
    criterion = MmiMbrLoss(GraphCompiler(LEXICON, TRANSCRIPTS, topology), config, engine).double()
    criterion.bigram.logits.data += torch.randn(SIZE, SIZE) / 2
    x = (spread * torch.randn(len(TEXTS), max(LENGTHS), SIZE, dtype=torch.float64)).log_softmax(2)
    utterances = [
        Utterance(text, frames, topology) for text, frames in zip(TEXTS, LENGTHS, strict=True)
    ]

    def enumerated(x, logits, held=None):
        terms = [
            utterance.terms(
                x[n, :frames],
                logits.log_softmax(1),
                config,
                held and (held[0][n, :frames], held[1]),
            )
            for n, (utterance, frames) in enumerate(zip(utterances, LENGTHS, strict=True))
        ]
        return tuple(sum(column) for column in zip(*terms, strict=True))

    return criterion, x.requires_grad_(), enumerated


def gradients(value, *inputs):
    found = torch.autograd.grad(value, inputs, retain_graph=True, allow_unused=True)
    return [torch.zeros_like(i) if g is None else g for g, i in zip(found, inputs, strict=True)]


def assert_matches_enumeration(criterion, x, enumerated, tolerance):
    logits = criterion.bigram.logits
    out = criterion(x, torch.tensor(LENGTHS), TEXTS)
    assert (out.dropped, out.frames) == (0, sum(LENGTHS))
    assert out.total.item() == pytest.approx(
        (out.mmi + criterion.config.mbr_weight * out.mbr).item()
    )
    for got, wanted in zip((out.mmi, out.mbr), enumerated(x, logits), strict=True):
        close = dict(atol=tolerance, rtol=tolerance)
        torch.testing.assert_close(got, wanted, **close)
        torch.testing.assert_close(gradients(got, x, logits), gradients(wanted, x, logits), **close)


@pytest.mark.parametrize("topology", ["standard", "modified"])
@pytest.mark.parametrize("name", SETTINGS)
def test_values_and_gradients_equal_enumeration(name, topology, engine):
    assert_matches_enumeration(
        *problem(SETTINGS[name], engine, topology), 2e-5 if engine == "k2" else 1e-9
    )


@pytest.mark.parametrize("spread", [12.0, 40.0, 3000.0])
@pytest.mark.parametrize("name", ["smbr", "mpe"])
def test_peaked_scores_stay_exact(name, spread):
    assert_matches_enumeration(*problem(SETTINGS[name], "fused", spread=spread), 1e-8)


@pytest.mark.parametrize("name", SETTINGS)
def test_gradients_equal_finite_differences(name, engine):
    """Along random directions. What the objective holds constant is held in the differences too."""
    criterion, x, enumerated = problem(SETTINGS[name], engine)
    logits = criterion.bigram.logits
    out = criterion(x, torch.tensor(LENGTHS), TEXTS)
    held, step = (x.detach(), logits.detach().log_softmax(1)), 1e-6
    for moved in range(2):
        direction = [torch.randn_like(t) * (k == moved) for k, t in enumerate((x, logits))]
        with torch.no_grad():
            above = enumerated(x + step * direction[0], logits + step * direction[1], held)
            below = enumerated(x - step * direction[0], logits - step * direction[1], held)
        for term, high, low in zip((out.mmi, out.mbr), above, below, strict=True):
            slope = (gradients(term, x, logits)[moved] * direction[moved]).sum()
            assert slope.item() == pytest.approx((high - low).item() / (2 * step), abs=1e-4)


@pytest.mark.parametrize("term", ["mmi", "mbr"])
def test_reference_objective_differentiates_its_own_value(term, engine):
    """Every entry of the input and of P. P has no gradient from the denominator, so that is off."""
    step, tolerance = (1e-2, 2e-3) if engine == "k2" else (1e-6, 1e-7)
    for settings, moved in (({}, 0), (dict(den_scale=0.0), 1)):
        criterion, x, _ = problem(settings, engine)
        variable = (x, criterion.bigram.logits)[moved]

        def value(criterion=criterion, x=x):
            return getattr(criterion(x, torch.tensor(LENGTHS), TEXTS), term)

        (gradient,) = gradients(value(), variable)
        assert gradient.abs().max() > 0.01
        entries = variable.data.view(-1)
        for index in range(0, len(entries), 3 if engine == "k2" else 1):
            entries[index] += step
            above = value().item()
            entries[index] -= 2 * step
            below = value().item()
            entries[index] += step
            assert gradient.flatten()[index].item() == pytest.approx(
                (above - below) / (2 * step), abs=tolerance
            )

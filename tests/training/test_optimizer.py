import copy

import pytest
import torch
from torch import nn

from snowfall_like.base.device import tuned_process
from snowfall_like.base.errors import InputError
from snowfall_like.training.config import OptimizerConfig
from snowfall_like.training.muon import hidden_matrices, orthogonalise
from snowfall_like.training.optimizer import Optimizer
from snowfall_like.training.schedules import Schedule


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 32), nn.Linear(32, 64), nn.Linear(64, 32), nn.Linear(32, 2))


def optimizer_for(module, **settings):
    biases = [weight for weight in module.parameters() if weight.dim() < 2]
    config = OptimizerConfig(**{"schedule": "none", **settings})
    return Optimizer(module.named_parameters(), config, biases)


def descend(module, optimizer, steps):
    for step in steps:
        optimizer.pre_step(step)
        module(torch.arange(60.0).view(10, 6).add(step).sin()).sub(1).square().mean().backward()
        optimizer.step()


@pytest.mark.parametrize(
    ("name", "corners"),
    [
        ("none", {1: 1, 10**6: 1}),
        ("warmup", {1: 1 / 4000, 2000: 0.5, 4000: 1, 16_000: 0.5, 400_000: 0.1}),
        (
            "spec-aug-basic",
            {1: 0.002, 250: 0.5, 500: 1, 20_000: 1, 50_000: 0.1, 80_000: 0.01, 10**6: 0.01},
        ),
        (
            "spec-aug-double",
            {1: 0.001, 500: 0.5, 1000: 1, 40_000: 1, 100_000: 0.1, 160_000: 0.01, 10**6: 0.01},
        ),
    ],
)
def test_schedules_by_step(name, corners):
    schedule = Schedule(OptimizerConfig(lr=2.0, schedule=name))
    rates = {count: schedule(count - 1)[1] / 2 for count in corners}
    assert rates == pytest.approx(corners)


@pytest.mark.parametrize(
    ("name", "floor", "corners"),
    [
        ("linear", 0.0, {0: 0, 0.05: 0.25, 0.2: 1, 0.4: 0.75, 1: 0}),
        ("linear", 0.2, {0.2: 1, 0.6: 0.6, 1: 0.2}),
        ("cosine", 0.0, {0.1: 0.5, 0.2: 1, 0.4: 0.8535534, 0.6: 0.5, 1: 0}),
        ("hold", 0.0, {0.1: 0.5, 0.2: 1, 0.5: 1, 0.7: 1, 0.85: 0.5, 1: 0, 1.2: 0}),
    ],
)
def test_schedules_by_progress(name, floor, corners):
    config = OptimizerConfig(
        lr=1.0, schedule=name, warmup_share=0.2, decay_share=0.3, final_lr_scale=floor
    )
    schedule = Schedule(config)
    assert {share: schedule(7, share)[1] for share in corners} == pytest.approx(corners)


def test_a_schedule_returns_the_old_and_the_new_rate():
    assert Schedule(OptimizerConfig(schedule="none", lr=0.3))(5) == (0.3, 0.3)
    warmup = Schedule(OptimizerConfig(schedule="warmup", lr=1.0, warmup_steps=4))
    assert [warmup(1), warmup(3)] == [(0.25, 0.5), (0.5, 1.0)]


def test_pre_step_clears_gradients_and_returns_the_teacher_forcing_rate():
    module = network()
    assert optimizer_for(module).pre_step(123) == 1
    optimizer = optimizer_for(
        module, teacher_forcing_start=0.9, teacher_forcing_end=0.5, teacher_forcing_steps=100
    )
    descend(module, optimizer, [0])
    rates = [optimizer.pre_step(step) for step in (0, 25, 100, 500)]
    assert rates == pytest.approx([0.9, 0.8, 0.5, 0.5])
    assert all(weight.grad is None for weight in module.parameters())
    assert str(optimizer) == "AdamW, lr 0.001, eps 1e-08, weight decay 0.01, schedule none"


def test_the_schedule_and_the_settings_reach_torch():
    ours, theirs = network(), network()
    settings = {"lr": 0.1, "eps": 1e-3, "weight_decay": 0.5, "betas": (0.8, 0.9)}
    descend(ours, optimizer_for(ours, schedule="warmup", warmup_steps=4, **settings), range(3))
    groups = [
        {"params": [layer.weight for layer in theirs]},
        {"params": [layer.bias for layer in theirs], "weight_decay": 0},
    ]
    reference = torch.optim.AdamW(groups, **settings)
    rates = torch.optim.lr_scheduler.LambdaLR(reference, lambda step: (step + 1) / 4)
    reference.pre_step = lambda step: reference.zero_grad()
    for step in range(3):
        descend(theirs, reference, [step])
        rates.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


NAMES = "Adadelta Adagrad Adam adamw Adamax ASGD NAdam RAdam RMSprop Rprop SGD muon"


@pytest.mark.parametrize("name", NAMES.split())
def test_every_optimiser_carries_on_from_its_saved_state(name):
    unbroken = network()
    optimizer = optimizer_for(unbroken, name=name)
    descend(unbroken, optimizer, range(3))
    resumed = copy.deepcopy(unbroken)
    restored = optimizer_for(resumed, name=name)
    restored.load_state_dict(optimizer.state_dict())
    descend(unbroken, optimizer, range(3, 6))
    descend(resumed, restored, range(3, 6))
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), rtol=0, atol=0)
    assert not torch.equal(resumed[1].weight, network()[1].weight)


def test_a_matrix_that_has_left_muon_since_the_checkpoint_carries_on_with_adamw():
    module = network()
    before = optimizer_for(module, name="muon")
    descend(module, before, range(2))
    exempt = [module[1].weight, *(layer.bias for layer in module)]
    after = Optimizer(module.named_parameters(), before.config, exempt)
    after.load_state_dict(before.state_dict())
    descend(module, after, [2])
    state = after.state_dict()
    assert (state["1.weight/step"], state["0.weight/step"]) == (1, 3)
    assert "1.weight/momentum" not in state and "2.weight/momentum" in state


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": "AdamV"}, "did you mean 'adam"),
        ({"name": "LBFGS"}, "same batch"),
        ({"lr": 0}, "lr must be above 0"),
        ({"betas": (0.9,)}, "betas"),
        ({"schedule": "hold", "warmup_share": 0.6}, "add up"),
    ],
)
def test_wrong_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        optimizer_for(network(), **settings)


@pytest.mark.parametrize("shape", [(24, 60), (60, 24)])
def test_orthogonalising_keeps_singular_vectors_and_levels_the_values(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(2, *shape), full_matrices=False)
    matrices = 50 * (left * torch.logspace(0, -2, 24)) @ right
    core = left.transpose(1, 2) @ orthogonalise(matrices, 5).float() @ right.transpose(1, 2)
    values = core.diagonal(dim1=1, dim2=2)
    assert values.min() > 0.6 and values.max() < 1.3
    assert (core - torch.diag_embed(values)).abs().max() < 0.15


def test_the_momentum_of_a_layer_without_gradient_fades_out():
    torch.manual_seed(0)
    fading = torch.randn(64, 192) * 0.9 ** torch.arange(0, 800, 4)[:, None, None]
    with tuned_process():
        sizes = orthogonalise(fading, 3).float().abs().amax((1, 2))
    assert sizes[0] > 0.1 and sizes.max() < 1.3 and sizes[-1] < 1e-6


def test_muon_takes_hidden_matrices_and_steps_as_far_as_adamw():
    layers = nn.Conv1d(4, 8, 3), nn.Conv1d(8, 8, 3, groups=8), nn.Conv1d(8, 8, 3), nn.Linear(8, 2)
    assert list(map(id, hidden_matrices(nn.Sequential(*layers).parameters()))) == [
        id(layers[2].weight)
    ]
    module = network()
    optimizer = optimizer_for(module, name="muon", lr=0.01, weight_decay=0)
    for weight in module.parameters():
        weight.grad = torch.randn_like(weight)
    optimizer.step()
    for index, rms in enumerate([1, 0.2, 0.2, 1]):  # Adam's first step is the gradient's sign
        update = (module[index].weight - network()[index].weight) / 0.01
        assert update.square().mean().sqrt().item() == pytest.approx(rms, rel=0.2)
        assert (update * module[index].weight.grad).sum() < 0

"""A model traced at one size gives torch's results in ONNX Runtime at other sizes."""

import inspect
import io

import numpy as np
import pytest
import torch

onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


def trace(module, inputs, names, dynamic_axes, opset):
    newer = "dynamo" in inspect.signature(torch.onnx.export).parameters
    stream = io.BytesIO()
    torch.onnx.export(
        module,
        inputs,
        stream,
        input_names=names,
        dynamic_axes=dynamic_axes,
        opset_version=opset,
        **({"dynamo": False} if newer else {}),
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(stream.getvalue(), options)


@pytest.mark.parametrize(
    "options, opset",
    [
        ({"front_blocks": 1}, 14),
        ({}, 14),
        ({"causal": True, "right_context": 1}, 17),
        ({"front_channels": 0}, 16),
    ],
)
@pytest.mark.parametrize("name", ["tdnn", "transformer", "conformer"])
@torch.no_grad()
def test_batch_and_length_stay_dynamic(tiny_model, name, options, opset):
    if "front_blocks" in options:
        options = {**options, "layers": 2, "statistics_every": 1, "normalisation": "level"}
    model = tiny_model(name, **{"layers": 1, **options})
    for parameter in model.parameters():  # some start at zero
        parameter += 0.05 * torch.randn_like(parameter)
    example = torch.randn(2, 600, 10), torch.tensor([600, 500])
    axes = {"features": {0: "N", 1: "T"}, "lengths": {0: "N"}}
    session = trace(model, example, list(axes), axes, opset)
    for sizes in [77], [9, 130, 0], [2]:
        features, lengths = torch.randn(len(sizes), max(sizes), 10), torch.tensor(sizes)
        expected, out_lengths = model(features, lengths)
        actual = session.run(None, {"features": features.numpy(), "lengths": lengths.numpy()})
        assert actual[0].shape == expected.shape
        assert actual[1].tolist() == out_lengths.tolist()
        for n, length in enumerate(out_lengths):
            np.testing.assert_allclose(actual[0][n, :length], expected[n, :length], atol=1e-4)


class Step(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, features, paddings, *state):
        log_probs, paddings, state = self.model.stream_step(features, paddings, state)
        return log_probs, paddings, *state


@pytest.mark.parametrize("name", ["tdnn", "conformer"])
@torch.no_grad()
def test_a_streaming_step_can_be_traced(tiny_model, name):
    step = Step(tiny_model(name, causal=True, right_context=1)).eval()
    state = step.model.zero_state(1)
    names = ["features", "paddings", *(f"state{index}" for index in range(len(state)))]
    example = torch.randn(1, 8, 10), torch.zeros(1, 8).bool(), *state
    session = trace(step, example, names, {"features": {1: "T"}, "paddings": {1: "T"}}, 17)
    used = {value.name for value in session.get_inputs()}
    for frames in 8, 13, 6, 21:
        inputs = torch.randn(1, frames, 10), torch.zeros(1, frames).bool(), *state
        feed = {key: value.numpy() for key, value in zip(names, inputs, strict=True) if key in used}
        expected = step(*inputs)
        for actual, wanted in zip(session.run(None, feed), expected, strict=True):
            torch.testing.assert_close(torch.from_numpy(actual), wanted, rtol=0, atol=1e-4)
        state = expected[2:]

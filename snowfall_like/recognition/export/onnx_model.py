"""An acoustic model as ONNX, checked against torch before it is kept."""

import io
import warnings
from inspect import signature
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from snowfall_like.base.errors import InputError
from snowfall_like.data.audio import SAMPLE_RATE
from snowfall_like.data.front_end import FrontEnd

INPUTS, OUTPUTS = ["x", "x_lens"], ["log_probs", "log_probs_len"]
OPSET = 14
# A trace that has frozen a shape is wrong by far more; float32 rounding stays well below.
MAX_DIFFERENCE = 1e-3
_TRACED_SECONDS, _CHECKED_SECONDS = [2.03, 1.5], ([0.61], [3.3, 4.17, 0.96])


def write_onnx(model: Any, num_tokens: int, path: Path) -> float:
    """Returns the largest difference from torch at other lengths and batch sizes than traced."""
    try:
        import onnx
        import onnxruntime
    except ImportError as error:
        message = f"export needs {error.name}; run `pip install 'snowfall-like[export]'`"
        raise InputError(message) from None
    proto = onnx.load_from_string(_trace(model))
    # sherpa-onnx reads the number of tokens from the output's shape, and the rest from here.
    proto.graph.output[0].type.tensor_type.shape.dim[2].dim_value = num_tokens
    metadata = {"model_type": "zipformer2_ctc", "subsampling_factor": str(model.subsampling)}
    onnx.helper.set_model_props(proto, metadata)
    path.write_bytes(proto.SerializeToString())

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    difference = float(np.max([_difference(model, session, sizes) for sizes in _CHECKED_SECONDS]))
    if not difference <= MAX_DIFFERENCE:
        raise InputError(
            f"the ONNX model differs from torch's by {difference:.2g} at another input shape; "
            "the model's forward must not turn a shape or a length into a Python number"
        )
    return difference


def _trace(model: Any) -> bytes:
    axes = {"x": {0: "N", 1: "T"}, "x_lens": {0: "N"}}
    axes |= {"log_probs": {0: "N", 1: "T_out"}, "log_probs_len": {0: "N"}}
    # torch 2.9 changed its default to an exporter with other dependencies and arguments.
    tracer: dict[str, Any] = {}
    if "dynamo" in signature(torch.onnx.export).parameters:
        tracer["dynamo"] = False
    buffer = io.BytesIO()
    # The tracer warns of what might be frozen; comparing at other shapes finds what is.
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        try:
            torch.onnx.export(
                model,
                _example(model.front_end, _TRACED_SECONDS),
                buffer,  # type: ignore[arg-type]
                input_names=INPUTS,
                output_names=OUTPUTS,
                dynamic_axes=axes,
                opset_version=OPSET,
                **tracer,
            )
        except RuntimeError as error:
            cause = str(error).splitlines()[0]
            message = f"torch cannot write this model as ONNX ({cause}); replace that operation"
            raise InputError(message) from None
    return buffer.getvalue()


def _example(front_end: FrontEnd, seconds: list[float]) -> tuple[Tensor, Tensor]:
    """A padded batch of noise at about the level of speech."""
    noise = np.random.default_rng(0).standard_normal
    rows = [torch.from_numpy(front_end(0.05 * noise(round(SAMPLE_RATE * s)))) for s in seconds]
    return pad_sequence(rows, batch_first=True), torch.tensor([len(row) for row in rows])


def _difference(model: Any, session: Any, sizes: list[float]) -> float:
    example = _example(model.front_end, sizes)
    with torch.no_grad():
        expected, lengths = (output.numpy() for output in model(*example))
    try:
        found, found_lengths = session.run(
            None, {name: value.numpy() for name, value in zip(INPUTS, example, strict=True)}
        )
    except Exception:  # onnxruntime's error types share no other base
        return np.inf
    if found.shape != expected.shape or not np.array_equal(found_lengths, lengths):
        return np.inf
    real = np.arange(expected.shape[1]) < lengths[:, None]
    return float(np.abs(found - expected)[real].max())

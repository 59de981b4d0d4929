"""An acoustic model as ONNX, checked against torch before it is kept."""

import logging
import shutil
import tempfile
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
from snowfall_like.models.encoders.pretrained import LARGE_ENCODER
from snowfall_like.recognition.export.encoder_network import EncoderNetwork

INPUTS, OUTPUTS = ["x", "x_lens"], ["log_probs", "log_probs_len"]
OPSET = 14
# A trace that has frozen a shape is wrong by far more; float32 rounding stays well below.
MAX_DIFFERENCE, _MAX_IF_LARGE = 1e-3, 5e-2
_MOST_BYTES = 2 * 10**9  # of one protocol buffer
_TRACED_SECONDS, _CHECKED_SECONDS = [2.03, 1.5], ([0.61], [3.3, 4.17, 0.96])


def write_onnx(model: Any, num_tokens: int, path: Path, int8: bool = False) -> float:
    """Returns the largest difference from torch at other lengths and batch sizes than traced.

    That is before quantising. Weights of over 2 GB go into a second file, PATH.data.
    """
    try:
        from onnxruntime.quantization import quantize_dynamic  # which needs onnx too
    except ImportError as error:
        package = str(error.name).partition(".")[0]
        message = f"export needs {package}; run `pip install 'snowfall-like[export]'`"
        raise InputError(message) from None
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        traced, exact = Path(scratch, "traced.onnx"), Path(scratch, path.name) if int8 else path
        _trace(model, traced)
        _finish(traced, exact, num_tokens, model.subsampling)
        difference = _largest_difference(model, exact)
        if not difference <= (MAX_DIFFERENCE if _size(model) < LARGE_ENCODER else _MAX_IF_LARGE):
            raise InputError(
                f"the ONNX model differs from torch's by {difference:.2g} at another input shape; "
                "the model's forward must not turn a shape or a length into a Python number"
            )
        if not int8:
            return difference
        # Integer convolutions are slower than those of floats. Weights of the full eight bits
        # would overflow on a CPU without VNNI.
        options = {"op_types_to_quantize": ["MatMul"], "per_channel": True, "reduce_range": True}
        logging.disable(logging.WARNING)  # it advises a step that needs fixed shapes
        try:
            quantize_dynamic(exact, path, **options)
        finally:
            logging.disable(logging.NOTSET)
    if not np.isfinite(_largest_difference(model, path)):
        raise InputError("the quantised model does not run; leave out --int8")
    return difference


def _size(model: Any) -> int:
    return sum(weight.numel() for weight in model.parameters())


def _finish(traced: Path, path: Path, num_tokens: int, subsampling: int) -> None:
    import onnx

    is_large = sum(file.stat().st_size for file in traced.parent.iterdir()) > _MOST_BYTES
    proto = onnx.load(traced)
    # sherpa-onnx reads the number of tokens from the output's shape, and the rest from here.
    proto.graph.output[0].type.tensor_type.shape.dim[2].dim_value = num_tokens
    metadata = {"model_type": "zipformer2_ctc", "subsampling_factor": str(subsampling)}
    onnx.helper.set_model_props(proto, metadata)
    onnx.save(proto, str(path), save_as_external_data=is_large, location=f"{path.name}.data")
    if is_large:  # onnx lets only the owner read that file
        shutil.copymode(path, f"{path}.data")


def _largest_difference(model: Any, path: Path) -> float:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    return float(np.max([_difference(model, session, sizes) for sizes in _CHECKED_SECONDS]))


def _trace(model: Any, path: Path) -> None:
    rows = {0: "N"} if _takes_batches(model) else {}
    axes = {"x": rows | {1: "T"}, "x_lens": rows}
    axes |= {"log_probs": rows | {1: "T_out"}, "log_probs_len": rows}
    # torch 2.9 changed its default to an exporter with other dependencies and arguments.
    tracer: dict[str, Any] = {}
    if "dynamo" in signature(torch.onnx.export).parameters:
        tracer["dynamo"] = False
    # The tracer warns of what might be frozen; comparing at other shapes finds what is.
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        try:
            torch.onnx.export(
                model,
                _example(model, _TRACED_SECONDS),
                str(path),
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


def _takes_batches(model: Any) -> bool:
    return not isinstance(model, EncoderNetwork) or model.reads_features


def _example(model: Any, seconds: list[float]) -> tuple[Tensor, Tensor]:
    """A padded batch of noise at about the level of speech."""
    noise = np.random.default_rng(0).standard_normal
    front_end = model.inputs_of if isinstance(model, EncoderNetwork) else model.front_end
    seconds = seconds if _takes_batches(model) else seconds[:1]
    rows = [torch.from_numpy(front_end(0.05 * noise(round(SAMPLE_RATE * s)))) for s in seconds]
    return pad_sequence(rows, batch_first=True), torch.tensor([len(row) for row in rows])


def _difference(model: Any, session: Any, sizes: list[float]) -> float:
    example = _example(model, sizes)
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

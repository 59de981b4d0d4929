"""A GPU for machines without one: `with PretendDevice() as gpu:` and ask for `cuda`.

A tensor on it is a CPU tensor whose storage carries a tag. Operations refuse what CUDA would,
`gpu.reads` lists the places where the host waited for a result, and `gpu.waits` those where it
waited to upload. Inside the emulator, Triton's kernels run on it. It shows nothing about speed,
the rounding of real kernels, k2's CUDA code or NCCL, and it acts in the thread that entered it.
"""

import importlib
import sys
import traceback
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten

CUDA, MPS = torch.device("cuda", 0), torch.device("mps", 0)
# EITHER is what torch's C++ code makes for itself, where a real one would be on the right device.
HOST, PINNED, DEVICE, EITHER = "host", "pinned", "device", "either"
# The host must learn a value, or the result's size, before it can go on.
READING = {
    *("_local_scalar_dense", "equal", "allclose", "nonzero", "masked_select", "bincount"),
    *("_unique2", "unique_dim", "unique_consecutive", "_coalesce"),
}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}


def _storage(tensor):
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        return (tensor._values() if tensor.is_sparse else tensor).untyped_storage()


def place(tensor):
    return getattr(_storage(tensor), "place", HOST)


def put(tensor, where):
    _storage(tensor).place = where
    return tensor


def _tensors(*values):
    return [value for value in tree_flatten(values)[0] if isinstance(value, Tensor)]


def _is_cuda(device):
    return isinstance(device, int) or str(device).startswith(("cuda", "mps"))


def _caller():
    frames = traceback.extract_stack()
    own = [f for f in frames if "/torch/" not in f.filename and f.filename != __file__]
    return f"{own[-1].filename.rpartition('snowfall_like/')[2]}:{own[-1].lineno}"


class _Copy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor, gpu, where, non_blocking):
        ctx.gpu, ctx.origin = gpu, DEVICE if place(tensor) == DEVICE else HOST
        gpu.note_copy(place(tensor), where, non_blocking)
        gpu.check_type(tensor, where)
        return put(tensor.clone(), where)

    @staticmethod
    def backward(ctx, grad):
        return _Copy.apply(grad, ctx.gpu, ctx.origin, False), None, None, None


class _Calls(TorchFunctionMode):
    """Answers for a tensor's device, and turns `cuda` into the tag."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, gpu = dict(kwargs or {}), self.gpu
        name = getattr(func, "__name__", "")
        if gpu.is_suspended or name == "_parse_to":
            return func(*args, **kwargs)
        remote = any(place(tensor) == DEVICE for tensor in _tensors(args[:1]))
        if name == "__get__":
            own = {"device": gpu.device, "is_cuda": gpu.device == CUDA, "is_cpu": False}
            answers = own if remote else {}
            attribute = getattr(func.__self__, "__name__", "")
            return answers[attribute] if attribute in answers else func(*args)
        if name in ("to", "cuda", "cpu"):
            return self._move(name, *args, **kwargs)
        if name == "ctc_loss":  # its C++ code moves the lengths to where they are needed
            args = (
                *args[:2],
                *(put(torch.as_tensor(a).clone(), EITHER) for a in args[2:4]),
                *args[4:],
            )
        if name == "is_pinned":
            return place(args[0]) == PINNED
        if name == "backward":
            return self._backward(*args, **kwargs)
        if func is torch.autograd.grad:
            return self._gradients(*args, **kwargs)
        if remote and name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if remote and name == "tolist":
            gpu.reads.append(_caller())
        return self._make(func, name, args, kwargs, remote)

    def _make(self, func, name, args, kwargs, remote):
        asked, pinned = kwargs.get("device"), kwargs.pop("pin_memory", False)
        where = DEVICE if (remote if asked is None else _is_cuda(asked)) else HOST
        if asked is not None:
            kwargs["device"] = "cpu"
        result = func(*args, **kwargs)
        if name in ("tensor", "as_tensor", "new_tensor"):
            given = args[-1] if args else None
            if not isinstance(given, Tensor):
                put(result, HOST)
            result = self._copy(result, where, False)
        elif asked is not None and isinstance(result, Tensor):
            put(result, where)
        for tensor in _tensors(result):
            if place(tensor) == EITHER:
                put(tensor, where)
        return put(result, PINNED) if pinned else result

    def _move(self, name, tensor, *args, copy=False, **kwargs):
        if name != "to":
            return self._copy(
                tensor, DEVICE if name == "cuda" else HOST, kwargs.get("non_blocking")
            )
        device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **kwargs)
        if args and isinstance(args[0], Tensor):
            device = CUDA if place(args[0]) == DEVICE else "cpu"
        if device is not None:
            tensor = tensor.to(dtype) if dtype and _is_cuda(device) else tensor  # as an upload does
            tensor = self._copy(tensor, DEVICE if _is_cuda(device) else HOST, non_blocking)
        return tensor.to(
            dtype or tensor.dtype, copy=copy, memory_format=layout or torch.preserve_format
        )

    def _copy(self, tensor, where, non_blocking):
        if (place(tensor) == DEVICE) == (where == DEVICE):
            return tensor
        return _Copy.apply(tensor, self.gpu, where, non_blocking)

    def _backward(self, tensor, gradient=None, retain_graph=None, **_):
        # Through the engine itself, as `backward` would run the users' functions without this mode.
        gradient = torch.ones_like(tensor) if gradient is None else gradient
        with self:
            torch.autograd.Variable._execution_engine.run_backward(
                (tensor,), (gradient,), bool(retain_graph), False, (), True, True
            )

    def _gradients(self, outputs, inputs, grad_outputs=None, retain_graph=None, **_):
        given = tuple(_tensors(grad_outputs) or map(torch.ones_like, outputs))
        with self:
            return torch.autograd.Variable._execution_engine.run_backward(
                outputs, given, bool(retain_graph), False, inputs, True, False
            )


class _Operators(TorchDispatchMode):
    """Hands the tag on from inputs to outputs, and applies CUDA's rules."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            inputs, name = _tensors(args, kwargs), func.overloadpacket.__name__
            places = {place(tensor) for tensor in inputs}
            if self.gpu.is_suspended:
                return func(*args, **kwargs or {})
            if DEVICE in places:
                self._check(name, args, inputs)
            result = func(*args, **kwargs or {})
            settled = any(place(t) != EITHER and t.dim() for t in inputs) or EITHER not in places
            where = DEVICE if DEVICE in places else HOST if settled and inputs else EITHER
            known = {id(_storage(tensor)) for tensor in inputs if place(tensor) != EITHER}
            for tensor in _tensors(result):
                if id(_storage(tensor)) not in known:
                    self.gpu.check_type(put(tensor, where), where)
            return result

    def _check(self, name, args, inputs):
        gpu, local = self.gpu, [tensor for tensor in inputs if place(tensor) in (HOST, PINNED)]
        if lengths := {"_ctc_loss": args[2:4], "_ctc_loss_backward": args[3:5]}.get(name):
            local = [t for t in local if not any(t is given for given in lengths)]  # as CUDA allows
        masked = name in INDEXING and any(t.dtype == torch.bool for t in _tensors(args[1]))
        if name == "index_put_" and args[2].dim() == 0 and len(args[1]) == 1:
            masked = False  # torch makes a masked_fill of it
        if name == "_ctc_loss":
            gpu.waits.append(_caller())  # torch's CUDA code uploads the lengths without a pin
        if name in READING or masked or (name == "repeat_interleave" and len(inputs) == 1):
            gpu.reads.append(_caller())
        if name == "copy_":
            gpu.note_copy(place(args[1]), place(args[0]), args[2:] == (True,))
        elif (
            name in INDEXING
            and place(args[0]) == DEVICE
            and not any(t is args[-1] and t.dim() for t in local)
        ):
            gpu.waits += [_caller() for tensor in local if tensor.dim()]
        elif any(t.dim() or (t is args[0] and name.endswith("_")) for t in local):
            raise RuntimeError(f"{name}: expected all tensors on one device, found cuda:0 and cpu")


class PretendDevice(ExitStack):
    def __init__(self, device=CUDA):
        super().__init__()
        self.device = device
        self.reads, self.waits, self.launches, self.is_suspended = [], [], 0, False

    def check_type(self, tensor, where):
        if self.device == MPS and where == DEVICE and tensor.dtype == torch.float64:
            raise TypeError("mps has no float64")

    def note_copy(self, source, target, non_blocking):
        if source == DEVICE and target in (HOST, PINNED):
            self.reads.append(_caller())
        elif target == DEVICE and (source == HOST or (source == PINNED and not non_blocking)):
            self.waits.append(_caller())

    def __enter__(self):
        if torch.__version__ < "2.4":
            pytest.skip("the pretend device needs torch 2.4")
        super().__enter__()
        patch = self.enter_context(pytest.MonkeyPatch.context())
        card = SimpleNamespace(
            name="pretend", major=9, minor=0, multi_processor_count=4, total_memory=2**34
        )
        answers = {
            "is_available": True,
            "device_count": 1,
            "current_device": 0,
            "get_device_capability": (card.major, card.minor),
            "get_device_name": card.name,
            "get_device_properties": card,
            "mem_get_info": (card.total_memory, card.total_memory),
            "is_current_stream_capturing": False,
            "device": nullcontext(),
            **dict.fromkeys(("set_device", "manual_seed", "manual_seed_all", "synchronize")),
        }
        importlib.import_module("torch._dynamo")  # optimisers import it, and it asks about devices
        for name, answer in answers.items():
            patch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
        if hasattr(torch, "accelerator"):
            stream = SimpleNamespace(is_capturing=lambda: False)
            patch.setattr(torch.accelerator, "current_stream", lambda *_: stream)
        start = torch.autocast.__init__
        patch.setattr(
            torch.autocast,
            "__init__",
            lambda self, device_type, *a, **k: start(self, "cpu", *a, **k),
        )
        # The loader pins in its own threads, which the modes do not reach.
        patch.setattr(Tensor, "pin_memory", self._pin)

        def empty(*size, pin_memory=False, allocate=torch.empty, **options):
            tensor = allocate(*size, **options)
            return put(tensor, PINNED) if pin_memory else tensor

        patch.setattr(torch, "empty", empty)
        if "triton" in sys.modules:
            self._check_launches(patch, sys.modules["triton"].JITFunction)
        self.enter_context(_Calls(self))
        self.enter_context(_Operators(self))
        return self

    @staticmethod
    def _pin(tensor):
        if place(tensor) == DEVICE:
            raise RuntimeError("only CPU tensors can be pinned")
        return put(tensor.clone(), PINNED)

    def _check_launches(self, patch, kernel_type):
        launch = kernel_type.run

        def checked(kernel, *args, **kwargs):
            if any(place(tensor) in (HOST, PINNED) for tensor in _tensors(args, kwargs)):
                raise ValueError(f"a pointer of {kernel.__name__} is on the CPU")
            self.launches += 1
            with self.suspended():
                return launch(kernel, *args, **kwargs)

        patch.setattr(kernel_type, "run", checked)

    @contextmanager
    def suspended(self):
        """Tensors are plain CPU tensors here, as a kernel sees them. `put` tags what it makes."""
        self.is_suspended = True
        try:
            yield
        finally:
            self.is_suspended = False

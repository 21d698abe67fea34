"""Native functions in PyTorch's graph. All that a backward pass needs goes through `save_for_backward`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from .._measures import Measures
from .._native import Function

Callee = TypeVar("Callee", bound=Callable[..., Any])
Context = Any  # What PyTorch passes from `forward` to `backward`. It takes any attribute.
Gradients = Sequence[Tensor | None]

# A saved gradient may become a leaf's own, without a copy, only if no later pass will read it.
_keeps_graph: Callable[[], bool] = getattr(torch._C._autograd, "_get_current_graph_task_keep_graph", lambda: True)


class SecondDerivativeError(ValueError, RuntimeError):
    """A gradient of one of these functions was differentiated again."""


def opaque(function: Callee) -> Callee:
    """`torch.compile` runs such a function as it is, between the graphs before and after it."""
    disabled: Any = torch.compiler.disable(function)
    return disabled


def floats(name: str, value: object) -> Tensor:
    """A tensor in f32 or f64. Half precision is widened."""
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(value).__name__}")
    if not value.is_floating_point() or value.layout != torch.strided or value.is_nested:
        raise TypeError(f"{name} must be a dense tensor of floats, got {value.dtype} and {value.layout}")
    return value if value.dtype in (torch.float32, torch.float64) else value.float()


class _Exported:
    """A tensor through DLPack, which unlike `Tensor.numpy` does not need the NumPy that this torch was built for."""

    def __init__(self, tensor: Tensor) -> None:
        self.capsule = to_dlpack(tensor.resolve_neg() if tensor.is_neg() else tensor)

    def __dlpack__(self, **_: object) -> object:
        return self.capsule


def _array(tensor: Tensor) -> NDArray[Any]:
    exported: Any = _Exported(tensor)
    return np.from_dlpack(exported)


def _tensor(array: NDArray[Any]) -> Tensor:
    return torch.from_dlpack(array.__dlpack__())


class Call(NamedTuple):
    """A native function, and its last inputs, which have no gradients."""

    function: Function
    constants: Sequence[NDArray[Any]] = ()

    def run(
        self, inputs: Sequence[Tensor], needs: Sequence[bool] = (), cotangents: Sequence[Tensor] | None = None
    ) -> tuple[list[Tensor], list[Tensor], Gradients]:
        """The values, the results without gradients, and the gradients if any is needed. All tensors are on the CPU."""
        seeds = None if cotangents is None else [*map(_array, cotangents)]
        values, found, gradients = self.function.run(
            [*map(_array, inputs), *self.constants], needs, seeds, torch.get_num_threads()
        )
        return (
            [*map(_tensor, values)],
            [*map(_tensor, found)],
            [it if it is None else _tensor(it) for it in gradients[: len(inputs)]],
        )


class _Final(torch.autograd.Function):
    """Passes gradients on as functions of the anchors, so that differentiating them fails and does not give 0."""

    @staticmethod
    def forward(ctx: Context, gradient: Tensor, *anchors: Tensor | None) -> Tensor:
        return gradient.clone()

    @staticmethod
    def backward(ctx: Context, *cotangents: Tensor) -> None:
        raise SecondDerivativeError(
            "tapeworks has no second derivative of this function; take its indices or its plan, and compute the loss "
            "from those with torch's own operations"
        )


def final(gradients: Gradients, anchors: Gradients) -> Gradients:
    """What a backward pass returns. The gradients depend on the anchors."""
    if not torch.is_grad_enabled():
        return gradients
    return [None if gradient is None else _Final.apply(gradient, *anchors) for gradient in gradients]


def _scaled(gradient: Tensor | None, factor: Tensor | None) -> Tensor | None:
    if gradient is None or factor is None:
        return None
    if factor.ndim:
        return gradient * factor[:, None, None]
    return gradient if factor.item() == 1 and not _keeps_graph() else gradient * factor


class _Reduced(torch.autograd.Function):
    """A loss with one number for each pair at most. Its cotangent is only a factor, so it saves its gradients."""

    @staticmethod
    def forward(ctx: Context, call: Call, owners: Sequence[int], is_recorded: bool, *inputs: Tensor) -> tuple[Any, ...]:
        values, found, gradients = call.run(inputs, ctx.needs_input_grad[3:] if is_recorded else ())
        # This output stands for the inputs in a second derivative, so that they need not be kept.
        anchor = torch.empty(0, device="cpu")
        ctx.owners = owners
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(anchor, *gradients)
        return *values, found, anchor

    @staticmethod
    def backward(ctx: Context, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        anchor, *gradients = ctx.saved_tensors
        gradients = [_scaled(gradient, cotangents[owner]) for gradient, owner in zip(gradients, ctx.owners)]
        return None, None, None, *final(gradients, [anchor, *cotangents])


class _Repeated(torch.autograd.Function):
    """Any other function. It saves its inputs, and runs again for its gradients."""

    @staticmethod
    def forward(ctx: Context, call: Call, *inputs: Tensor) -> tuple[Any, ...]:
        ctx.function = call.function
        ctx.save_for_backward(*inputs)
        values, found, _ = call.run(inputs)
        return *values, found

    @staticmethod
    def backward(ctx: Context, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        inputs, cotangents = ctx.saved_tensors, cotangents[:-1]
        gradients = Call(ctx.function).run(inputs, ctx.needs_input_grad[1:], cotangents)[2]
        return None, *final(gradients, [*inputs, *cotangents])


def on_host(inputs: Sequence[Tensor]) -> tuple[Sequence[Tensor], Callable[[Tensor], Tensor]]:
    """The inputs on the CPU, and what takes a result back to their device."""
    if all(x.is_cpu for x in inputs):
        return inputs, lambda result: result
    device = inputs[0].device
    for x in inputs:
        if x.device != device or x.is_meta:
            raise ValueError(f"the inputs must hold values on one device, got {device} and {x.device}")
    return [x.cpu() for x in inputs], lambda result: result.to(device)


def run(call: Call, inputs: Sequence[Tensor], owners: Sequence[int] | None = None) -> tuple[list[Tensor], list[Tensor]]:
    """Records a call. `owners` is as for `Measures._run`."""
    inputs, back = on_host(inputs)
    if owners is None:
        *values, found = _Repeated.apply(call, *inputs)
    else:
        *values, found, _ = _Reduced.apply(call, owners, torch.is_grad_enabled(), *inputs)
    return [*map(back, values)], [*map(back, found)]


class OfTensors(Measures[Tensor]):
    def _floats(self, name: str, value: object) -> Tensor:
        return floats(name, value)

    def _constant(self, name: str, value: object) -> NDArray[Any]:
        if not isinstance(value, Tensor):
            return np.asarray(value)
        if value.requires_grad and torch.is_grad_enabled():
            raise ValueError(f"{name} can have no gradient, got a tensor that requires one; call `detach`")
        if value.dtype == torch.bool:
            value = value.view(torch.uint8)
        return _array((floats(name, value) if value.is_floating_point() else value).cpu())

    def _run(
        self, function: Function, inputs: Sequence[Tensor], constants: Sequence[NDArray[Any]], owners: Sequence[int] | None
    ) -> tuple[list[Tensor], list[Tensor]]:
        return run(Call(function, constants), inputs, owners)

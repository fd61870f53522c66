"""Running a training step many times without its Python code: as a CUDA graph on a GPU, and from a tape on a CPU.

Either way the step must be static: it runs the same operations on the same tensors, and reads no tensor on the host.
Between steps, only tensors that the step itself writes may change.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

type StepRunner = Callable[[int], None]  # its argument is the number of steps

aten = torch.ops.aten

WARM_UP_STEPS = 3
COPY_OPERATIONS = (aten.clone.default, aten._to_copy.default)
# The most common operations, whose Python bindings take the same arguments and parse them in half the time.
BOUND_FUNCTIONS = {"add", "baddbmm", "bmm", "cat", "div", "index_select", "mul", "sub", "sum", "_fused_adamw_"}
BOUND_METHODS = {"add_", "addcmul_", "relu_"}
DYNAMIC_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape, torch.Tag.inplace_view}


def make_step_runner(step: Callable[[], None], device: str, *, is_static: bool) -> StepRunner:
    """Return a function that runs `step` on `device` a given number of times, by replay if `is_static`."""
    if not is_static:
        return partial(run_eagerly, step)
    return Tape(step).run if device == "cpu" else CudaGraph(step).run


def run_eagerly(step: Callable[[], None], step_count: int) -> None:
    """Call `step` `step_count` times."""
    for _ in range(step_count):
        step()


class CudaGraph:
    """Runs a step eagerly `WARM_UP_STEPS` times, then captures it as a CUDA graph and replays that."""

    def __init__(self, step: Callable[[], None]) -> None:
        self._step = step
        self._graph: torch.cuda.CUDAGraph | None = None
        self._stream = torch.cuda.Stream()
        self._remaining_warm_up = WARM_UP_STEPS

    def run(self, step_count: int) -> None:
        if self._graph is None:
            eager_count = min(step_count, self._remaining_warm_up)
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):  # capture needs its side stream warmed up
                run_eagerly(self._step, eager_count)
            torch.cuda.current_stream().wait_stream(self._stream)
            self._remaining_warm_up -= eager_count
            step_count -= eager_count
            if not step_count:
                return
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph, stream=self._stream):  # records the step without running it
                self._step()
        run_eagerly(self._graph.replay, step_count)


@dataclass(frozen=True)
class Kernel:
    """One recorded operation.

    Attributes:
        run: Repeats the operation, on the same tensors.
        inputs: The addresses of the storages that it reads.
        outputs: The addresses of the storages that it writes.
        has_side_effect: Whether it writes in place, or advances a random generator.
    """

    run: Callable[[], object]
    inputs: set[int]
    outputs: set[int]
    has_side_effect: bool


class Tape(TorchDispatchMode):
    """Records the kernels of a step's first run, backward pass included, and replays them into the same tensors.

    A replay gives the same bits as the step. It skips autograd, views and allocation, which are most of a small step.
    """

    def __init__(self, step: Callable[[], None]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._step = step
        self._kernels: list[Kernel] = []
        self._calls: list[Callable[[], object]] | None = None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # otherwise torch imports its compiler, which takes over a second

    def run(self, step_count: int) -> None:
        if self._calls is None:
            with self:
                self._step()
            self._calls = [kernel.run for kernel in remove_constant_kernels(remove_dead_kernels(self._kernels))]
            step_count -= 1
        with torch.inference_mode():
            for call in self._calls * step_count:
                call()

    def __torch_dispatch__(
        self, operation: OpOverload, types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> object:
        kwargs = kwargs or {}
        result = operation(*args, **kwargs)
        if not (operation.is_view or operation is aten._unsafe_view.default):  # a view follows its base
            self._kernels.append(bind_kernel(operation, args, kwargs, result))
        return result


def remove_dead_kernels(kernels: Sequence[Kernel]) -> list[Kernel]:
    """Return the kernels that have a side effect or feed one. The value of the loss, for example, does neither."""
    live_kernels, live_addresses = [], set[int]()
    for kernel in reversed(kernels):
        if kernel.has_side_effect or kernel.outputs & live_addresses:
            live_kernels.append(kernel)
            live_addresses |= kernel.inputs
    return live_kernels[::-1]


def remove_constant_kernels(kernels: Sequence[Kernel]) -> list[Kernel]:
    """Return the kernels whose outputs can differ between steps. The others' outputs stay as they were recorded."""
    varying_kernels = []
    varying_addresses = {address for kernel in kernels if kernel.has_side_effect for address in kernel.outputs}
    for kernel in kernels:
        if (kernel.inputs | kernel.outputs) & varying_addresses:
            varying_kernels.append(kernel)
            varying_addresses |= kernel.outputs
    return varying_kernels


def bind_kernel(operation: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> Kernel:
    """Return a kernel that repeats `operation(*args, **kwargs)` and writes its outputs into `result`."""
    schema, outputs = operation._schema, list_tensors([result])
    function, output_names = find_writing_function(operation)

    def recompute_outputs() -> None:
        for output, value in zip(outputs, list_tensors([operation(*args, **kwargs)]), strict=True):
            output.copy_(value)

    run: Callable[[], object] = recompute_outputs
    if schema.is_mutable:
        run = partial(function, *args, **kwargs)
        values = dict(zip((argument.name for argument in schema.arguments), args, strict=False)) | kwargs
        outputs = list_tensors([values.get(argument.name) for argument in schema.arguments if argument.is_write])
    elif operation in COPY_OPERATIONS:
        run = partial(result.copy_, args[0])
    elif len(output_names) == len(outputs):
        run = partial(function, *args, **kwargs, **dict(zip(output_names, outputs, strict=True)))
    # The backward pass starts from ones_like(loss), which reads only the loss's shape.
    inputs = [] if operation is aten.ones_like.default else list_tensors([*args, *kwargs.values()])
    has_side_effect = schema.is_mutable or torch.Tag.nondeterministic_seeded in operation.tags
    return Kernel(run, get_addresses(inputs), get_addresses(outputs), has_side_effect)


@cache
def find_writing_function(operation: OpOverload) -> tuple[Callable[..., object], list[str]]:
    """Return a form of `operation` that writes to existing tensors, and the names of its output arguments.

    There are no names if `operation` itself works in place, or if it has no such form.
    """
    if DYNAMIC_TAGS.intersection(operation.tags):
        raise ValueError(
            f"The loss calls {operation.name()}, which reads a tensor's values or changes its shape in place, "
            "so the step cannot be replayed. Set is_static = False on the network."
        )
    packet, schema = operation.overloadpacket, operation._schema
    if packet.__name__ in BOUND_METHODS:
        return getattr(Tensor, packet.__name__), []
    if packet.__name__ in BOUND_FUNCTIONS and operation is not aten.sum.default:  # which takes no `out` in Python
        return getattr(torch, packet.__name__), [] if schema.is_mutable else ["out"]
    inputs = [(argument.name, str(argument.type)) for argument in schema.arguments]
    for overload in (getattr(packet, name) for name in packet.overloads()):
        arguments = overload._schema.arguments
        output_names = [argument.name for argument in arguments if argument.is_out]
        is_native = output_names and torch.Tag.generated not in overload.tags  # a generated one computes and copies
        if is_native and inputs == [(arg.name, str(arg.type)) for arg in arguments if not arg.is_out]:
            return overload.op, output_names
    return operation.op, []


def list_tensors(values: Sequence[object]) -> list[Tensor]:
    """Return the tensors among `values` and inside its lists and tuples."""
    items = (item for value in values for item in (value if isinstance(value, list | tuple) else [value]))
    return [item for item in items if isinstance(item, Tensor)]


def get_addresses(tensors: Sequence[Tensor]) -> set[int]:
    return {tensor.untyped_storage().data_ptr() for tensor in tensors}

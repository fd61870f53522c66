"""The trainer records one step and replays its kernels: from a tape on a CPU, and as a CUDA graph on a GPU.

The tape is tested directly. A recording of torch's operations is a fake of the graph. The device "cpu:0" is not "cpu",
so the trainer takes its GPU branches. This shows that a step can be captured, not that CUDA has each kernel.
"""

from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import count
from unittest.mock import Mock, patch

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

import ctbench
from ctbench.contracts import Model
from ctbench.methods.neural import trainer
from ctbench.methods.neural.network import Mlp, Network
from ctbench.methods.neural.replay import Tape, list_tensors, run_eagerly
from ctbench.methods.neural.trainer import SAMPLING_WEIGHT, Member, Schedule, train_members
from ctbench.registry import METHOD, list_plugins, resolve_specs

FAKE_GPU = "cpu:0"
SHORT_SCHEDULE = Schedule(batch_size=16, max_steps=16, check_every=4, early_stopping_rounds=1)
HOST_SYNC_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class CaptureError(Exception):
    pass


class FakeGraph(TorchDispatchMode):
    """Like a CUDA graph, it keeps each operation's tensors, and a replay writes new results into them."""

    replay_count = 0

    def __init__(self):
        super().__init__()
        self.operations = []
        self.overwritten = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, operation.name()
        needs_host = name.startswith(("aten::lift_fresh", "aten::_linalg_check_errors"))
        if needs_host or HOST_SYNC_TAGS & set(operation.tags):
            raise CaptureError(name)
        if name == "aten::_fused_adamw_":  # CUDA's kernel, unlike the CPU's, insists on one dense layout
            assert all(tensors[0].is_contiguous() for tensors in args[:4])
        arguments = operation._schema.arguments
        values = dict(zip((argument.name for argument in arguments), args, strict=False)) | kwargs
        for tensor in list_tensors([values.get(argument.name) for argument in arguments if argument.is_write]):
            self.overwritten.append((tensor.data, tensor.detach().clone()))
        result = operation(*args, **kwargs)
        if not operation.is_view:  # a view launches nothing, and follows its base
            self.operations.append((operation, args, kwargs, [tensor.data for tensor in list_tensors([result])]))
        return result

    @torch.no_grad()
    def replay(self):
        FakeGraph.replay_count += 1
        for operation, args, kwargs, results in self.operations:
            for old, new in zip(results, list_tensors([operation(*args, **kwargs)]), strict=True):
                if old.data_ptr() != new.data_ptr():
                    old.copy_(new)


@contextmanager
def capture_graph(graph, stream):
    """Record a step and then undo its writes, since a real capture runs no kernel."""
    with graph:
        yield
    for tensor, original_values in reversed(graph.overwritten):
        tensor.copy_(original_values)


@pytest.fixture(autouse=True)
def _fake_cuda(monkeypatch):
    replacements = {
        "CUDAGraph": FakeGraph,
        "graph": capture_graph,
        "Stream": Mock(),
        "current_stream": Mock(),
        "stream": nullcontext,
        "device": nullcontext,
        "mem_get_info": lambda device: (2**33, 2**33),
    }
    for name, value in replacements.items():
        monkeypatch.setattr(torch.cuda, name, value)
    monkeypatch.setattr(FakeGraph, "replay_count", 0)


@contextmanager
def disable_replay():
    with patch.object(trainer, "make_step_runner", lambda step, device, is_static: partial(run_eagerly, step)):
        yield


@cache
def list_stacked_methods():
    specs = [resolve_specs(name, METHOD)[0] for name in list_plugins(METHOD)]
    return [spec for spec in specs if spec.plugin.load().uses_gpu and spec.plugin.load().has_fit_many()]


def train_weights(spec, draw, device, monkeypatch):
    """Return the weights of all networks in a stack of two fits: at the defaults, and at the search maxima."""
    weights, original_train = [], trainer.Trainer.train

    class ShortTrainer(trainer.Trainer):
        def __init__(self, members, device):
            super().__init__([replace(member, schedule=SHORT_SCHEDULE) for member in members], device)

        def train(self):
            networks = original_train(self)
            weights.extend(network.weights for network in networks)
            return networks

    maxima = {name: values.high for name, values in spec.get_search_space().items() if hasattr(values, "high")}
    fits = []
    for seed, method in enumerate([spec.build(), spec.build(**maxima)]):
        method.device = device
        fits.append(Model.prepare_fit(method, draw.train, draw.validation, seed)[1])
    with monkeypatch.context() as context:
        context.setattr(trainer, "Trainer", ShortTrainer)
        spec.plugin.load().fit_many(fits)
    return np.concatenate(weights)


@pytest.mark.slow
@pytest.mark.parametrize("dataset", ["synthetic:n=100", "nsabp:n=200", "zhu:n=100"], ids=["effects", "policy", "dose"])
def test_replay_trains_the_same_weights_as_eager_steps(dataset, monkeypatch):
    draw, checked_specs = ctbench.load(dataset), set()
    for spec in list_stacked_methods():
        method, rows = spec.plugin.load(), draw.train
        if method.sample_type is not type(rows) or method.limits.get_skip_reason(
            rows.n_arms, len(rows), rows.outcome_kind
        ):
            continue
        initial_replay_count = FakeGraph.replay_count
        with disable_replay():
            eager = train_weights(spec, draw, "cpu", monkeypatch)
        taped, replayed = (train_weights(spec, draw, device, monkeypatch) for device in ("cpu", FAKE_GPU))
        assert FakeGraph.replay_count > initial_replay_count, spec.text
        assert np.isfinite(eager).all(), spec.text
        np.testing.assert_array_equal(taped, eager, err_msg=spec.text)
        np.testing.assert_allclose(replayed, eager, atol=1e-6, equal_nan=False, err_msg=spec.text)
        checked_specs.add(spec.text)
    assert checked_specs >= ({"vcnet", "drnet"} if "zhu" in dataset else {"deeptreat", "debiased_poem", "dragonnet"})


def build_linear_member(compute_factor, *, is_static=True):
    """Return a linear regression whose loss is multiplied by `compute_factor(errors)`."""

    @dataclass(frozen=True)
    class LinearNetwork(Network):
        def modules(self):
            return {"line": Mlp((1, 1))}

        def row_losses(self, net, batch):
            return (net("line", batch["x"]) - 3 * batch["x"]).square().sum(dim=1)

        def loss(self, net, batch):
            errors = self.row_losses(net, batch)
            return compute_factor(errors) * errors.mean(dim=1)

    LinearNetwork.is_static = is_static
    columns = {"x": np.linspace(-1, 1, 40)}
    return Member(LinearNetwork(), columns, columns, 0, SHORT_SCHEDULE, learning_rate=0.05)


def test_step_without_fused_adam_can_be_captured(monkeypatch):
    monkeypatch.delattr(torch, "_fused_adamw_", raising=False)
    eager, replayed = (
        train_members([build_linear_member(lambda errors: 1)], device)[0].weights for device in ("cpu", FAKE_GPU)
    )
    assert FakeGraph.replay_count
    assert np.array_equal(eager, replayed)


def test_step_with_sampling_weights_can_be_captured():
    member = build_linear_member(lambda errors: 1)
    table = member.train | {SAMPLING_WEIGHT: np.linspace(0.1, 2, 40)}
    weighted = replace(member, train=table, validation=table)
    eager, replayed = (train_members([weighted], device)[0].weights for device in ("cpu", FAKE_GPU))
    assert FakeGraph.replay_count
    assert np.array_equal(eager, replayed)


@pytest.mark.parametrize("device", ["cpu", FAKE_GPU])
def test_python_state_reaches_the_loss_unless_the_network_is_static(device):
    def train_with_counter(*, is_static):
        steps = count(1)
        return train_members([build_linear_member(lambda errors: next(steps), is_static=is_static)], device)[0].weights

    with disable_replay():
        expected = train_with_counter(is_static=True)
    assert not Network.is_static
    assert np.array_equal(train_with_counter(is_static=False), expected)
    assert not np.allclose(train_with_counter(is_static=True), expected, atol=1e-4)


@pytest.mark.parametrize(
    "compute_factor",
    [lambda errors: errors.detach().max().item(), lambda errors: errors[errors > 1].sum(), lambda _: torch.tensor(2.0)],
    ids=["reads a value", "selects by value", "copies a value in"],
)
def test_fake_graph_rejects_step_that_synchronizes_with_host(compute_factor):
    with pytest.raises(CaptureError):
        train_members([build_linear_member(compute_factor)], FAKE_GPU)


@pytest.mark.parametrize(
    "compute_factor",
    [lambda errors: errors.detach().max().item(), lambda errors: errors[errors > 1].sum()],
    ids=["reads a value", "selects by value"],
)
def test_tape_rejects_a_data_dependent_loss(compute_factor):
    with pytest.raises(ValueError, match="Set is_static = False"):
        train_members([build_linear_member(compute_factor)])
    assert np.isfinite(train_members([build_linear_member(compute_factor, is_static=False)])[0].weights).all()


# Each maps a square matrix to another: views, in-place writes, constants, several outputs and random numbers.
MATRIX_FUNCTIONS = [
    torch.tanh,
    torch.t,
    functional.gelu,
    lambda x: 1 - x / 3,
    lambda x: (x @ x.T).sin(),
    lambda x: (x + 1).relu_(),
    lambda x: x.T.reshape(-1).view(4, 4),
    lambda x: x * torch.arange(4.0).exp().sqrt() / 4,
    lambda x: torch.zeros(4, 4).add_(x, alpha=2),
    lambda x: x + torch.randn_like(x),
    lambda x: functional.dropout(x, 0.3),
    lambda x: x - x.mean(dim=0) + x.sum() / 16,
    lambda x: x * x.max(dim=1, keepdim=True).values.sigmoid(),
    lambda x: x.sort(dim=1).values,
    lambda x: x.softmax(dim=0) + x.logsumexp(dim=1),
    lambda x: torch.cat(x.split(2)[::-1]),
    lambda x: torch.where(x > 0, x, x[0]),
    lambda x: functional.layer_norm(x, (4,)),
    lambda x: x.double().cumsum(dim=0).float(),
]


@pytest.mark.parametrize("seed", range(40))
def test_tape_equals_eager_gradient_descent_on_a_random_function(seed):
    functions = np.random.default_rng(seed).choice(MATRIX_FUNCTIONS, size=5)

    def run_gradient_descent(make_runner):
        torch.manual_seed(seed)
        weights = torch.randn(4, 4)

        def step():
            value = leaf = weights.detach().requires_grad_()
            for function in functions:
                value = function(value)
            (gradient,) = torch.autograd.grad(value.square().mean(), leaf)
            weights.sub_(gradient, alpha=0.1)

        run_steps = make_runner(step)
        for step_count in (2, 3):
            run_steps(step_count)
            weights.mul_(0.9)
        return weights

    assert torch.equal(
        run_gradient_descent(lambda step: Tape(step).run), run_gradient_descent(lambda step: partial(run_eagerly, step))
    )


def test_tape_skips_unused_and_constant_kernels():
    total, constant = torch.zeros(3), torch.ones(3)
    intermediates = {}

    def step():
        intermediates.update(unused=total + 1, constant=constant * 2)
        total.add_(intermediates["constant"])

    tape = Tape(step)
    tape.run(1)
    constant.fill_(torch.nan)
    tape.run(4)
    assert total.tolist() == [10] * 3
    assert intermediates["unused"].tolist() == [1] * 3

"""The stacked trainer, against plain torch, and the independence of a member from its stack."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn

import ctbench
from ctbench import Sample
from ctbench.contracts import Model
from ctbench.methods.cfr import CFR
from ctbench.methods.deeptreat import DeepTreat
from ctbench.methods.mlp import MLP
from ctbench.methods.neural import devices, trainer
from ctbench.methods.neural.method import sized_for
from ctbench.methods.neural.network import Mlp, Network
from ctbench.methods.neural.propensity import LOGISTIC_PENALTY, predict_stacked_propensities
from ctbench.methods.neural.trainer import (
    SAMPLING_WEIGHT,
    Member,
    Schedule,
    Trainer,
    generate_shared_noise,
    initialize_member,
    train_members,
)

requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no GPU.")


@dataclass(frozen=True)
class TwoHeadNetwork(Network):
    is_static = True

    def modules(self):
        return {"net": Mlp((3, 8, 1), copies=2, dropout=True)}

    def row_losses(self, net, batch):
        return net.settings["scale"] * (net("net", batch["x"]) - batch["y"]).square().sum(dim=1)


def build_member(seed, n=90, **changes):
    x = np.random.default_rng(seed).normal(size=(n + 20 + seed, 3))
    y = np.column_stack([np.sin(x[:, 0]), x[:, 1] * x[:, 2]])
    tables = [{"x": x[rows], "y": y[rows]} for rows in (slice(n), slice(n, None))]
    return replace(
        Member(TwoHeadNetwork(), *tables, seed, Schedule(32, 200, 10, 2), 0.01, settings={"scale": 1.0}), **changes
    )


MEMBERS = [
    build_member(0),
    build_member(1, n=40, learning_rate=0.05, dropout=0.3),
    build_member(4, schedule=Schedule(32, 200, 10, 2, min_delta=0.1)),
    build_member(2, weight_decay=0.05, dropout=0.1, settings={"scale": 3.0}),
]


def train_with_plain_torch(member, x):
    """Return the predictions at `x` and the step count, from torch's modules and Adam on the same random draws."""
    weights, table, validation = map(torch.tensor, initialize_member(member))
    heads = [nn.ModuleList([nn.Linear(3, 8), nn.Linear(8, 1)]) for _ in range(2)]
    for index, (first, second) in enumerate(heads):
        first.weight.data, second.weight.data = weights[:48].view(2, 8, 3)[index], weights[48:64].view(2, 1, 8)[index]
        nn.init.zeros_(first.bias), nn.init.zeros_(second.bias)
    network = nn.ModuleList(heads)
    average = torch.optim.swa_utils.AveragedModel(
        network, avg_fn=lambda old, new, _: old.lerp(new, member.schedule.averaging)
    )
    parameter_groups = [
        [tensor for name, tensor in network.named_parameters() if kind in name] for kind in ("weight", "bias")
    ]
    adam = torch.optim.Adam(
        [{"params": parameter_groups[0], "weight_decay": member.weight_decay}, {"params": parameter_groups[1]}],
        member.learning_rate,
    )

    def apply_network(model, rows, masks=(1, 1)):
        return torch.cat(
            [second(first(rows[:, :3]).relu() * mask) for (first, second), mask in zip(model, masks, strict=True)], 1
        )

    positions, uniforms = generate_shared_noise(member.schedule, 16)
    best_loss, best_predictions, stalled_checks, reference_loss = np.inf, None, 0, np.inf
    for step in range(member.schedule.max_steps):
        batch = table[(positions[step] * len(table)).astype(int)]
        masks = (torch.tensor(member.dropout < uniforms[step % len(uniforms)].T) / (1 - member.dropout)).split(8, dim=1)
        adam.zero_grad()
        (
            member.settings["scale"] * (apply_network(network, batch, masks) - batch[:, 3:]).square().sum(dim=1).mean()
        ).backward()
        adam.step()
        if (step + 1) % member.schedule.check_every == 0:
            average.update_parameters(network)
            errors = apply_network(average.module, validation) - validation[:, 3:]
            loss = member.settings["scale"] * errors.square().sum(dim=1).mean().item()
            if loss < best_loss:
                best_loss, best_predictions = (
                    loss,
                    apply_network(average.module, torch.tensor(x).float()).detach().numpy(),
                )
            stalled_checks = 0 if reference_loss - loss > member.schedule.min_delta else stalled_checks + 1
            reference_loss = reference_loss if stalled_checks else loss
            if stalled_checks == member.schedule.early_stopping_rounds:
                break
    return best_predictions, step + 1


@pytest.mark.slow
def test_stacked_member_matches_plain_torch():
    x, stack = MEMBERS[0].train["x"], train_members(MEMBERS)
    for member, stacked in zip(MEMBERS, stack, strict=True):
        expected, steps = train_with_plain_torch(member, x)
        assert (stacked("net", x), stacked.steps) == (pytest.approx(expected, abs=1e-4), steps)
    assert len({network.steps for network in stack}) > 1


def test_min_delta_stops_a_slowly_improving_member_earlier():
    strict, tolerant = train_members(
        [build_member(4, schedule=Schedule(32, 200, 10, 2, min_delta=delta)) for delta in (0, 0.1)]
    )
    assert tolerant.steps < strict.steps


def test_fallback_adam_matches_fused_adam(monkeypatch):
    x, fused = MEMBERS[0].train["x"], train_members(MEMBERS)
    monkeypatch.delattr(torch, "_fused_adamw_", raising=False)
    for expected, unfused in zip(fused, train_members(MEMBERS), strict=True):
        assert (unfused("net", x), unfused.steps) == (pytest.approx(expected("net", x), abs=1e-4), expected.steps)


@pytest.mark.parametrize("recording_cost", [0, np.inf])
def test_results_do_not_depend_on_when_finished_members_are_removed(recording_cost, monkeypatch):
    expected = [train_members([member])[0] for member in MEMBERS]
    monkeypatch.setattr(trainer, "RECORDING_COST", recording_cost)
    for unstacked, stacked in zip(expected, train_members(MEMBERS), strict=True):
        assert np.array_equal(unstacked.weights, stacked.weights)
        assert unstacked.steps == stacked.steps


def test_diverging_member_does_not_affect_others():
    networks = train_members([build_member(3, learning_rate=1e30), *MEMBERS])
    assert np.isnan(networks[0].weights).all()
    for member, stacked in zip(MEMBERS, networks[1:], strict=True):
        assert np.array_equal(train_members([member])[0].weights, stacked.weights)


def add_weights(unweighted):
    tables = [
        table | {SAMPLING_WEIGHT: np.where(table["y"][:, 1] > 0, 2.0, 0.25)}
        for table in (unweighted.train, unweighted.validation)
    ]
    return replace(unweighted, train=tables[0], validation=tables[1])


def test_weighted_and_unweighted_members_do_not_depend_on_their_stack():
    members = [*map(add_weights, MEMBERS), MEMBERS[0]]
    for member, stacked in zip(members, train_members(members), strict=True):
        assert np.array_equal(train_members([member])[0].weights, stacked.weights)


def test_running_out_of_memory_halves_the_stack(monkeypatch):
    stack_sizes = []

    class LowMemoryTrainer(Trainer):
        def train(self):
            stack_sizes.append(len(self.state["member_index"]))
            if stack_sizes[-1] > 2:
                raise torch.OutOfMemoryError
            return super().train()

    members = [build_member(seed) for seed in range(8)]
    expected = [network.weights for network in train_members(members)]
    monkeypatch.setattr(trainer, "Trainer", LowMemoryTrainer)
    assert np.array_equal([network.weights for network in train_members(members)], expected)
    assert stack_sizes == [8, 4, 2, 2, 2, 2]


def test_stack_sizes_respect_memory_limit(monkeypatch):
    monkeypatch.setattr(devices, "CACHE_BYTES", 45)
    options = {"key": lambda item: item == 0, "estimate_bytes": lambda item: 10, "device": "cpu"}
    stack_sizes = devices.map_in_stacks(range(10), lambda stack: [len(stack)] * len(stack), **options)
    assert stack_sizes == [1] + [3] * 9


@pytest.mark.slow
@requires_gpu
def test_gpu_networks_match_cpu():
    x, members = MEMBERS[0].train["x"], [*MEMBERS, *map(add_weights, MEMBERS)]
    for on_cpu, on_gpu in zip(train_members(members), train_members(members, "cuda:0"), strict=True):
        assert on_gpu("net", x) == pytest.approx(on_cpu("net", x), abs=5e-3)


@pytest.mark.slow
@requires_gpu
def test_gpu_scores_match_cpu():
    cpu, gpu = (
        ctbench.run("deeptreat", "ihdp", draws=10, trials=2, device=device, store=f"{device}.db")
        for device in ("cpu", "cuda")
    )
    assert gpu.records[0].provenance["device"].startswith("cuda")
    assert gpu.leaderboard()["median"][0] == pytest.approx(cpu.leaderboard()["median"][0], rel=0.15)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("dataset", ["ihdp", "nsabp:n=2000:kappa=0.5"])
def test_stacked_propensity_scores_match_scikit_learn(dataset, is_weighted):
    draw = ctbench.load(dataset)
    rows = replace(draw.train, x=ctbench.contracts.Scaler.from_covariates(draw.train).apply(draw.train.x))
    if is_weighted:
        rows = replace(rows, weights=np.random.default_rng(0).exponential(10, len(rows)))
    # For two classes scikit-learn has one coefficient vector, where a softmax splits it in two.
    reference = LogisticRegression(C=(1 + (rows.n_arms == 2)) / LOGISTIC_PENALTY, tol=1e-8, max_iter=1000)
    reference.fit(rows.x, rows.t, rows.relative_weights)
    assert predict_stacked_propensities([(rows, rows.x[:0])])[0] == pytest.approx(
        reference.predict_proba(rows.x), abs=0.005
    )


@pytest.mark.slow
@pytest.mark.parametrize("method", [DeepTreat, CFR, MLP])
def test_predictions_do_not_depend_on_the_stack(method):
    draws = [ctbench.load("ihdp", number) for number in (1, 2, 3)]
    parameter, distribution = next(iter(method.search_space.items()))
    methods = [method(**{parameter: distribution.high / 10**index}) for index in range(3)]
    prepared = [
        Model.prepare_fit(replace(methods[seed]), draw.train, draw.validation, seed) for seed, draw in enumerate(draws)
    ]
    models, fits = zip(*prepared, strict=True)
    method.fit_many(fits)
    unstacked = Model.fit(methods[1], draws[1].train, draws[1].validation, 1)
    assert np.array_equal(unstacked.predict(draws[1].test.x).effects, models[1].predict(draws[1].test.x).effects)


@pytest.mark.parametrize(
    ("row_count", "batch_size", "max_steps"), [(3000, 128, 1000), (8999, 128, 2000), (24_000, 512, 2000)]
)
def test_schedule_grows_steps_and_then_batch_size_with_row_count(row_count, batch_size, max_steps):
    sample = Sample(np.zeros((row_count, 1)), np.zeros(row_count), np.zeros(row_count), 2)
    schedule = sized_for(sample, Schedule(max_steps=1000))
    assert (schedule.batch_size, schedule.max_steps) == (batch_size, max_steps)

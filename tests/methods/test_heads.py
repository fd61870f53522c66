"""The losses of TARNet, CFR and Dragonnet, against the same formulas written with plain modules."""

import numpy as np
import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, elu, mse_loss

from ctbench import Sample
from ctbench.methods.cfr import CFRNetwork
from ctbench.methods.dragonnet import PROPENSITY_OFFSET, DragonnetNetwork
from ctbench.methods.neural.heads import ExpElu, MultiHeadNetwork
from ctbench.methods.neural.network import Forward, get_layout
from ctbench.methods.stacking.members import MEMBERS

ALPHA, BETA, ROW_COUNT, N_ARMS = 0.7, 0.4, 20, 3


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("network_class", [MultiHeadNetwork, CFRNetwork, DragonnetNetwork])
def test_loss_matches_paper_formula(network_class, binary):
    rng, network = np.random.default_rng(0), network_class(4, N_ARMS, 6, binary)
    x, t = torch.tensor(rng.normal(size=(ROW_COUNT, 4))), torch.arange(ROW_COUNT) % N_ARMS
    y = torch.tensor(1.0 * (rng.random(ROW_COUNT) < 0.4) if binary else rng.normal(size=ROW_COUNT))
    settings = {"alpha": torch.tensor([[ALPHA]]), "beta": torch.tensor([[BETA]])}
    net = Forward(network, torch.tensor(rng.normal(0, 0.5, (1, get_layout(network).size))), settings)

    def apply_layer(name, inputs, units=slice(None)):
        matrix, bias = (tensor[0, units] for tensor in net.get_first_layer(name))
        return inputs @ matrix.T + bias[:, 0]

    phi = elu(apply_layer("shared2", elu(apply_layer("shared1", x))))
    heads = (elu(apply_layer("heads", phi[row], slice(3 * arm, 3 * arm + 3))) for row, arm in enumerate(t))
    q = torch.cat([apply_layer("outputs", head, slice(arm, arm + 1)) for head, arm in zip(heads, t, strict=True)])
    expected = binary_cross_entropy_with_logits(q, y) if binary else mse_loss(q, y)
    if network_class is CFRNetwork:
        discrepancies = [
            (t == arm).double().mean() * (phi[t == arm].mean(0) - phi.mean(0)).square().sum() for arm in range(N_ARMS)
        ]
        expected += ALPHA * sum(discrepancies) / phi.var(0, correction=0).sum()
    if network_class is DragonnetNetwork:
        logits, epsilon = apply_layer("propensity", phi), net.get_first_layer("epsilon")[1][0, :, 0]
        targeted_q = (q.sigmoid() if binary else q) + epsilon[t] / (
            logits.softmax(1)[range(ROW_COUNT), t] + PROPENSITY_OFFSET
        )
        expected += ALPHA * cross_entropy(logits, t) + BETA * mse_loss(targeted_q, y)

    batch = {"x": x.T[None], "arm": torch.eye(N_ARMS).double()[t].T[None], "y": y[None, None]}
    assert network.loss(net, batch).item() == pytest.approx(expected.item(), rel=1e-5)


def compute_value_and_gradient(activation):
    x = torch.cat([torch.linspace(-20, 20, 1001), torch.tensor([0, -1e30, 1e30])]).requires_grad_()
    value = activation(x)
    return torch.stack([value.detach(), *torch.autograd.grad(value, x, torch.linspace(-1, 1, len(x)))])


def test_exp_elu_matches_torch():
    actual, expected = map(compute_value_and_gradient, (ExpElu.apply, elu))
    torch.testing.assert_close(actual, expected, atol=2e-7, rtol=0)


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("arm_count", [2, 3, 6])
def test_torch_rounding_is_kept_wherever_ensemble_uses_a_network(arm_count, binary):
    sample = Sample(np.zeros((12, 1)), np.arange(12) % arm_count, np.arange(12.0) % (2 if binary else 12), arm_count)
    actual, expected = map(compute_value_and_gradient, (MultiHeadNetwork(1, arm_count, 2, binary).apply_elu, elu))
    assert torch.equal(actual, expected) == MEMBERS["network"].is_applicable(sample)

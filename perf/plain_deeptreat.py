"""Deep-Treat for effects as an ordinary PyTorch loop: one network at a time, for a given number of steps."""

from copy import deepcopy

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn

from ctbench.methods.neural.bias_removal import REFIT_ITERATIONS, SCHEDULE
from ctbench.methods.neural.propensity import maximise_likelihood
from ctbench.methods.ponet import SCHEDULES


def train_network(model, compute_loss, tables, steps, check_every, before_validation=lambda: None, **adam_options):
    optimiser, best = torch.optim.Adam(model.parameters(), **adam_options), (np.inf, None)
    training, validation = tables
    for step in range(1, steps + 1):
        rows = torch.randint(len(training[0]), (64,))
        optimiser.zero_grad()
        compute_loss(*(column[rows] for column in training)).backward()
        optimiser.step()
        if step % check_every == 0:
            with torch.no_grad():
                before_validation()
                model.eval()
                if (score := compute_loss(*validation).item()) < best[0]:
                    best = score, deepcopy(model.state_dict())
                model.train()
    model.load_state_dict(best[1])


def fit_deeptreat(draw, steps):
    """Train the networks. `steps` holds the auto-encoder's number of steps, then each head's."""
    parts = [
        [torch.tensor(values, dtype=torch.float32) for values in (sample.x, sample.t, sample.y)]
        for sample in (draw.train, draw.validation)
    ]
    x, t, _ = parts[0]
    encoder = nn.Sequential(nn.Linear(x.shape[1], 50), nn.ReLU(), nn.Linear(50, 50))
    decoder = nn.Sequential(nn.Linear(50, 50), nn.ReLU(), nn.Linear(50, x.shape[1]))
    arms, theta = torch.stack([1 - t, t]), torch.zeros(2, 51)
    marginal = arms.mean(dim=1)

    def refit_propensity():
        theta.copy_(maximise_likelihood(encoder(x).T[None], arms[None], theta[None], 1.0, REFIT_ITERATIONS)[0])

    def compute_equation_3_loss(x):
        phi = encoder(x)
        bias = -(nn.functional.linear(phi, theta[:, :-1], theta[:, -1]).log_softmax(dim=1) @ marginal)
        return ((decoder(phi) - x).square().sum(dim=1) + 0.01 * bias).mean()

    train_network(
        nn.ModuleList([encoder, decoder]),
        compute_equation_3_loss,
        [p[:1] for p in parts],
        steps[0],
        SCHEDULE.check_every,
        refit_propensity,
        lr=3e-3,
    )
    phis = [encoder(part[0]).detach() for part in parts]
    propensity = LogisticRegression(C=0.2).fit(phis[0], t)
    for arm, step_count in enumerate(steps[1:]):
        head = nn.Sequential(nn.Linear(50, 50), nn.ReLU(), nn.Dropout(0.3), nn.Linear(50, 1))
        tables = [
            [
                column[part[1] == arm]
                for column in (phi, part[2], torch.tensor(propensity.predict_proba(phi)[:, arm]).float())
            ]
            for phi, part in zip(phis, parts, strict=True)
        ]

        def compute_weighted_loss(phi, y, p, head=head):
            return ((head(phi)[:, 0] - y).square() / p).mean()

        train_network(
            head,
            compute_weighted_loss,
            tables,
            step_count,
            SCHEDULES["effects"].check_every,
            lr=2e-3,
            weight_decay=1e-3,
        )

"""Markov chains and hidden Markov models. An effect is the gap or the ratio between two states."""

from functools import partial

import numpy as np

import bayesmodels as bm
from calibration.sweep import Sweep

# States less than about 3 sd apart have no sharp likelihood, whatever the number of rows here.
APART = 4, 30, 1000


def sticky(states, stay):
    return np.where(np.eye(states), stay, (1 - stay) / (states - 1))


def walk(rng, transition, rows):
    return bm.TransitionMatrix(transition).simulate(rows, 0, seed=rng).to_numpy()


def labelled(name, values):
    return {f"{name}[{state}]": value for state, value in enumerate(values)}


def prior_from_steps(y):
    """Spell a prior that takes the noise from the steps of the series."""
    noise = min(np.quantile(np.abs(np.diff(y)), 0.25) / 0.4506, y.std())
    return {"variance": (1.5, noise**2 / 2), "transition": bm.Dirichlet(1)}


def normal(rng, transition, rows, mu, sigma, is_control, order="mu"):
    path = walk(rng, transition, rows)
    y = rng.normal(mu[path], sigma[path])
    model = bm.hmm(y, len(mu), order=order, prior=prior_from_steps(y) if is_control else None)
    return model, labelled("mu", mu) | labelled("sigma", sigma)


def switching(rng, effect, rows, is_control=False):
    return normal(rng, sticky(2, 0.2), rows, np.array([0, effect]), np.ones(2), is_control)


def cycle(rng, effect, rows, is_control=False):
    onward = np.roll(np.eye(6), 1, axis=1)
    return normal(rng, onward, rows, effect * np.arange(6), np.ones(6), is_control)


def spreads(rng, effect, rows, is_control=False):
    """A quiet state, which lasts one step, among the values of a wide one."""
    transition = np.array([[0.1, 0.9], [0.5, 0.5]])
    return normal(rng, transition, rows, np.zeros(2), np.array([1, effect]), is_control, "sigma")


def rare(rng, effect, rows, is_control=False):
    """One step in twenty is in a far state that is ten times as narrow."""
    transition = np.array([[0.95, 0.05], [0.95, 0.05]])
    return normal(rng, transition, rows, np.array([0, 10 * effect]), np.array([10, 1]), is_control)


def poisson(rng, effect, rows):
    """The rates run from 0.5 to a million, and lie about 6 sd apart."""
    rates = np.array([effect, (np.sqrt(effect) + 3) ** 2])
    y = rng.poisson(rates[walk(rng, sticky(2, 0.7), rows)])
    return bm.hmm(y, 2, emission="poisson"), labelled("rate", rates)


def categorical(rng, effect, rows, is_control=False):
    """Each state has a favourite among as many categories as the effect."""
    emission = sticky(effect, 0.7)[[0, -1]]
    path = walk(rng, sticky(2, 0.95), rows)
    y = (rng.random((rows, 1)) > emission.cumsum(axis=1)[path]).sum(axis=1)
    prior = {"emission": bm.Dirichlet(1)} if is_control else None
    model = bm.hmm(y, 2, emission="categorical", order=effect - 1, prior=prior)
    return model, {"emission[0, 0]": 0.7, f"emission[1, {effect - 1}]": 0.7}


def chain(rng, effect, rows, is_control=False):
    """The effect is the number of states, and the rows are the steps for each of them."""
    path = walk(rng, sticky(effect, 0.7), rows * effect)
    model = bm.markov_chain(path, prior=bm.Dirichlet(1) if is_control else None)
    return model, {"transition[0, 0]": 0.7}


def case(simulate, rows, effects):
    return Sweep(simulate, rows, effects, control=partial(simulate, is_control=True))


SWEEPS = {
    "Markov chain, 2 to 30 states": case(chain, (30, 1000), (2, 5, 30)),
    "HMM, states that switch often": case(switching, (60, 600), APART),
    "HMM, a cycle of 6 states": case(cycle, (180,), (4, 1000)),
    "HMM, unequal spreads": case(spreads, (300,), (10, 1000)),
    "HMM, a rare and narrow state": case(rare, (600,), (10, 1000)),
    "HMM, Poisson rates from 0.5 to a million": Sweep(poisson, (40, 400), (0.5, 100, 10**6)),
    "HMM, many categories": case(categorical, (400,), (16,)),
}

"""The update rules and the wires in NumPy, as the docs give them."""

import numpy as np

import gradserve as gs


def sgd(rule, g, w, state, t):
    state[0] = rule.momentum * state[0] + g
    return w - rule.lr * state[0]


def adagrad(rule, g, w, state, t):
    state[0] += np.mean(g * g) if isinstance(rule, gs.RowAdaGrad) else g * g
    return w - rule.lr * g / np.sqrt(state[0] + rule.eps)


def rmsprop(rule, g, w, state, t):
    state[0] = rule.rho * state[0] + (1 - rule.rho) * g * g
    return w - rule.lr * g / np.sqrt(state[0] + rule.eps)


def adadelta(rule, g, w, state, t):
    state[0] = rule.rho * state[0] + (1 - rule.rho) * g * g
    update = g * np.sqrt((state[1] + rule.eps) / (state[0] + rule.eps))
    state[1] = rule.rho * state[1] + (1 - rule.rho) * update * update
    return w - rule.lr * update


def adam(rule, g, w, state, t):
    first, second = rule.betas
    state[0] = first * state[0] + (1 - first) * g
    state[1] = second * state[1] + (1 - second) * g * g
    update = state[0] / (1 - first**t) / (np.sqrt(state[1] / (1 - second**t)) + rule.eps)
    return (1 - rule.lr * rule.weight_decay) * w - rule.lr * update


def lion(rule, g, w, state, t):
    first, second = rule.betas
    direction = np.sign(first * state[0] + (1 - first) * g)
    state[0] = second * state[0] + (1 - second) * g
    return w - rule.lr * direction


def ftrl(rule, g, w, state, t):
    before = np.sqrt(rule.initial_accumulator + state[0])
    state[0] += g * g
    after = np.sqrt(rule.initial_accumulator + state[0])
    state[1] += g - w * (after - before) / rule.lr
    return (np.clip(state[1], -rule.l1, rule.l1) - state[1]) * rule.lr / after


# Each formula covers the options that its rule has here.
FORMULAS = {
    gs.SGD(0.1, momentum=0.9): sgd,
    gs.AdaGrad(0.1, eps=1e-4): adagrad,
    gs.RowAdaGrad(0.1, eps=1e-4): adagrad,
    gs.RMSProp(0.1, eps=1e-4): rmsprop,
    gs.Adadelta(eps=1e-2): adadelta,
    gs.Adam(0.1, eps=1e-3): adam,
    gs.AdamW(0.1, eps=1e-3, weight_decay=0.5): adam,
    gs.Lion(0.1, betas=(0.87, 0.93)): lion,
    gs.FTRL(0.1, l1=0.01): ftrl,
    gs.Assign(): lambda rule, g, w, state, t: g,
}


def bfloat16(values):
    bits = np.asarray(values, "f4").view("u4")
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view("f4")


def int8(rows):
    """Each row is one block."""
    scale = np.abs(rows).max(axis=1, keepdims=True) / np.float32(127)
    return np.rint(rows * (1 / scale)) * scale

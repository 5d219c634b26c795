"""Draws how optimizers descend a bowl that is steep one way and flat the other.

Every step is taken by a real server. Needs matplotlib.
"""

import argparse
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
from matplotlib.figure import Figure

import gradserve as gs

Floats = npt.NDArray[np.float64]

CURVATURE = np.array([10.0, 1.0])
START = np.array([-1.0, -4.0])
RATE = 0.18
FLOOR = 0.1  # Added to the loss before its logarithm, so that the surface has a bottom.
OPTIMIZERS = {
    "sgd": ("Gradient descent", "red", gs.SGD(RATE)),
    "adagrad": ("AdaGrad", "blue", gs.AdaGrad(RATE)),
    "rmsprop": ("RMSProp", "green", gs.RMSProp(RATE)),
    "momentum": ("Momentum", "darkorange", gs.SGD(RATE / 2, momentum=0.6)),
    "nesterov": ("Nesterov", "brown", gs.SGD(RATE / 2, momentum=0.6, nesterov=True)),
    "adadelta": ("Adadelta", "teal", gs.Adadelta(1, eps=1e-2)),
    "adam": ("Adam", "purple", gs.Adam(RATE)),
    "lion": ("Lion", "black", gs.Lion(RATE)),
}


@dataclass
class Descent:
    label: str
    color: str
    points: Floats
    step_sizes: Floats  # How far each coordinate moved for each unit of its gradient.


def loss(points: Floats) -> Floats:
    return np.asarray(0.5 * (CURVATURE * points**2).sum(-1))


def descend(client: gs.Client, name: str, steps: int) -> Descent:
    label, color, optimizer = OPTIMIZERS[name]
    path = [START]
    with client.open(f"landscape-{name}", {"theta": START}, optimizer, if_exists="replace") as s:
        for _ in range(steps):
            path.append(s.step({"theta": CURVATURE * path[-1]})["theta"].astype(np.float64))
    points = np.array(path)
    with np.errstate(invalid="ignore", divide="ignore"):
        return Descent(label, color, points, abs(np.diff(points, axis=0) / CURVATURE / points[:-1]))


def draw(descents: list[Descent]) -> Figure:
    figure = Figure(figsize=(11, 8.5), layout="constrained")
    surface: Any = figure.add_subplot(221, projection="3d", computed_zorder=False)
    contours, losses, sizes = (figure.add_subplot(2, 2, index) for index in (2, 3, 4))

    x, y = np.meshgrid(np.linspace(-1.5, 1.5, 151), np.linspace(-4.5, 1.5, 151))
    height = np.log10(loss(np.stack([x, y], -1)) + FLOOR)
    surface.plot_surface(x, y, height, cmap="YlGnBu_r", alpha=0.35, rcount=75, ccount=75)
    surface.plot_wireframe(x, y, height, color="grey", linewidth=0.3, rcount=15, ccount=15)
    surface.view_init(elev=24, azim=28)
    surface.set_box_aspect((4, 5, 3.4), zoom=1.08)
    surface.locator_params(nbins=4)
    contours.contour(x, y, height, levels=18, colors="darkgrey", linewidths=0.7, linestyles="-")

    for descent in descents:
        theta1, theta2 = descent.points.T
        style: dict[str, Any] = {"color": descent.color, "marker": ".", "linewidth": 1.2}
        style["zorder"] = 4 if descent.label == "AdaGrad" else 3  # RMSProp would hide it.
        surface.plot(theta1, theta2, np.log10(loss(descent.points) + FLOOR), **style)
        contours.plot(theta1, theta2, label=descent.label, **style)
        losses.semilogy(loss(descent.points), color=descent.color)
        sizes.semilogy(descent.step_sizes[:, 0], color=descent.color)
        sizes.semilogy(descent.step_sizes[:, 1], color=descent.color, linestyle="--")

    axes = {"xlabel": r"$\theta_1$ (steep)", "ylabel": r"$\theta_2$ (flat)"}
    surface.set(title=r"$\log_{10}$ of the loss $\frac{1}{2}(10\theta_1^2 + \theta_2^2)$", **axes)
    contours.set(title="Paths", **axes)
    contours.legend(loc="upper right")
    losses.set(title="Loss", xlabel="step", ylim=(1e-9, 30))
    sizes.set(title=r"Effective step size: $\theta_1$ solid, $\theta_2$ dashed", xlabel="step")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", help="the picture's file, such as landscape.png")
    parser.add_argument("--also", nargs="+", default=[], choices=list(OPTIMIZERS)[3:])
    parser.add_argument("--steps", type=int, default=50)
    arguments = parser.parse_args()
    with gs.LocalServer() as server:
        client = gs.connect(server.address)
        names = ["sgd", "adagrad", "rmsprop", *arguments.also]
        descents = [descend(client, name, arguments.steps) for name in names]
    draw(descents).savefig(arguments.output, dpi=90)
    for descent in descents:
        final, farthest = loss(descent.points)[-1], descent.points[:, 0].max()
        print(f"{descent.label}: final loss {final:.3g}, largest theta1 {farthest:.3g}")


if __name__ == "__main__":
    main()

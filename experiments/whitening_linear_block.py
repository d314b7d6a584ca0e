"""A coupling with a linear shift, trained to minimise S on MNIST, beside its closed form.

python experiments/whitening_linear_block.py DATA
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from places import FIGURES
from real_data import digits

from smoothflow import whitening
from smoothflow.flows.whitening import whitening_flow
from smoothflow.report.style import DATA, GUIDE, panels


def train(layer: torch.nn.Module, cov: np.ndarray, steps: int) -> tuple[np.ndarray, list[float]]:
    """Minimise S by L-BFGS from the identity. Return the output's covariance and the path of S."""
    root = torch.tensor(np.linalg.cholesky(cov).T)
    log_volume = root.diagonal().log().sum()
    optimizer = torch.optim.LBFGS(
        [layer.weight, layer.log_scale],
        max_iter=steps,
        history_size=10,
        line_search_fn="strong_wolfe",
    )
    path = []

    def non_standardness() -> torch.Tensor:
        # The layer is linear, so it takes a square root of Σ to a square root of the new one.
        optimizer.zero_grad()
        new_root, log_det = layer(root)
        s = (new_root.square().sum() - len(cov)) / 2 - log_volume - log_det[0]
        s.backward()
        path.append(s.item())
        return s

    optimizer.step(non_standardness)
    new_root = layer(root)[0].detach().numpy()
    return new_root.T @ new_root, path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--figures", type=Path, default=FIGURES)
    options = parser.parse_args()

    cov = whitening.Moments(digits(options.data)["train"]).covariance
    flow = whitening_flow(784, blocks=1, hidden=None, closed_form=False, standardize=False, seed=0)
    rotation, coupling = flow.double().layers
    q = rotation(torch.eye(784, dtype=torch.float64))[0].T.numpy()
    rotated = q @ cov @ q.T
    solved = whitening.optimal_block(cov, q)
    trained, path = train(coupling, rotated, options.steps)

    print(f"S before, centred   {whitening.non_standardness(cov):.4f}")
    print(f"precise bound       {whitening.bounds(np.linalg.eigvalsh(cov)).precise:.4f}")
    print(f"S after, trained    {whitening.non_standardness(trained):.6f}")
    print(f"S after, closed     {solved.non_standardness:.6f}")
    print(
        f"largest difference between the covariances: {abs(trained - solved.covariance).max():.1e}"
    )

    figure, axes = panels(4, height=2.7, width=11)
    pictures = {"rotated data": rotated, "trained": trained, "closed form": solved.covariance}
    # Every eighth coordinate, so that single entries stay visible.
    for axis, (title, matrix) in zip(axes, pictures.items(), strict=False):
        image = axis.imshow(matrix[::8, ::8], cmap="RdBu_r", vmin=-0.4, vmax=0.4)
        axis.set_title(title, fontsize=10)
        axis.set(xticks=[], yticks=[])
    figure.colorbar(image, ax=axes[2], shrink=0.8).ax.tick_params(labelsize=8)
    axes[3].plot(np.minimum.accumulate(path) - solved.non_standardness, color=DATA)
    axes[3].set(yscale="log", xlabel="gradient evaluations", ylabel="S − closed form's S (nats)")
    axes[3].grid(color=GUIDE, linewidth=0.3)
    figure.savefig(options.figures / "whitening-linear-block.png", dpi=80)
    print(f"{time.process_time():.0f} s of processor time")


if __name__ == "__main__":
    main()

"""One small RealNVP with only its scalar map changed, at equal steps, on MNIST or CIFAR-10.

    python experiments/images.py DATA mnist --steps 5000

Tune with --validate, which leaves the test images alone.
"""

import argparse
import time
from pathlib import Path

import torch

import smoothflow as sf
from smoothflow.images.flow import in_bits, log_probabilities

FAMILIES = ("affine", "cubic-rational", "sinh-conjugation", "cubic-conjugation")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("name", choices=["mnist", "cifar10"])
    parser.add_argument("--families", nargs="+", default=FAMILIES)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--learning-rate", type=float, default=1e-2)
    parser.add_argument("--optimizer")
    parser.add_argument("--device")
    parser.add_argument("--validate", action="store_true")
    parser.add_argument("--figures", type=Path, default=Path("docs/figures"))
    options = parser.parse_args()
    path = options.data / "images" / f"{options.name}.npz"
    train, test = (sf.images.read_images(path, part=part).pixels for part in ("train", "test"))
    names = ("batch_size", "learning_rate", "optimizer", "device")
    settings = {name: getattr(options, name) for name in names}
    for family in options.families:
        flow, began = sf.image_flow(train.shape[1:], family=family, seed=0), time.perf_counter()
        result = sf.fit(
            flow,
            train[200:],
            validation=train[:200],
            max_steps=options.steps,
            patience=None,
            seed=0,
            **settings,
        )
        line = f"{family:18} {sum(each.numel() for each in flow.parameters()):,} parameters, "
        line += f"{time.perf_counter() - began:.0f} s, {result.skipped_steps} skipped, "
        print(f"{line}validation {in_bits(-result.best_loss, flow):.3f}", flush=True)
        if not options.validate:
            bits = in_bits(log_probabilities(flow, test), flow)
            print(f"    test {bits.mean():.3f} ± {bits.std() / len(bits) ** 0.5:.3f}", flush=True)
    if not options.validate:
        drawn = flow.sample(
            24, generator=torch.Generator(flow.device).manual_seed(0), temperature=0.9
        )
        sheet = sf.report.image_sheet(sf.images.to_pixels(drawn), columns=12)
        sheet.save(options.figures / f"images-{options.name}.png")


if __name__ == "__main__":
    main()

"""An image flow with only its scalar map changed, at equal steps, on MNIST or CIFAR-10.

    python experiments/images.py DATA mnist --design multiscale --steps 3000 --batch-size 16
    python experiments/images.py DATA cifar10 --families cubic-rational --seconds 600 --pictures

Tune with --validate, which leaves the test images alone.
"""

import argparse
import time
from pathlib import Path

from places import FIGURES

import smoothflow as sf
from smoothflow.images.flow import in_bits, log_probabilities

FAMILIES = ("affine", "spline", "cubic-rational", "sinh-conjugation", "cubic-conjugation")
HELD_OUT = 200


def draw_pictures(flow: sf.Flow, test, path: Path) -> None:
    drawn = sf.images.to_pixels(flow.sample(24, seed=0, temperature=0.9))
    sf.report.image_sheet(drawn, columns=12).save(f"{path}.png")
    if isinstance(flow, sf.images.LocalImageFlow):
        sheet = sf.report.surprise_sheet(test[:8], flow.surprise(test[:8]))
        sheet.savefig(f"{path}-surprise.png", dpi=70)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("name", choices=["mnist", "cifar10"])
    parser.add_argument("--design", default="local")
    parser.add_argument("--preset", default="small")
    parser.add_argument("--families", nargs="+", default=FAMILIES)
    for name in ("--steps", "--batch-size", "--hidden", "--blocks", "--test-images"):
        parser.add_argument(name, type=int)
    for name in ("--seconds", "--learning-rate"):
        parser.add_argument(name, type=float)
    parser.add_argument("--device")
    parser.add_argument("--validate", action="store_true")
    parser.add_argument("--pictures", action="store_true", help="draw the last flow's")
    parser.add_argument("--figures", type=Path, default=FIGURES)
    options = parser.parse_args()
    path = options.data / "images" / f"{options.name}.npz"
    train, test = (sf.images.read_images(path, part=part).pixels for part in ("train", "test"))
    recipe = {name: getattr(options, name) for name in ("design", "preset", "hidden", "blocks")}
    settings = {name: getattr(options, name) for name in ("batch_size", "learning_rate", "device")}
    settings |= {"max_steps": options.steps, "max_seconds": options.seconds, "patience": None}
    last = None
    for family in options.families:
        flow = sf.image_flow(train.shape[1:], family=family, seed=0, **recipe)
        began = time.process_time()
        result = sf.fit(flow, train[HELD_OUT:], validation=train[:HELD_OUT], seed=0, **settings)
        line = f"{family:18} {sum(each.numel() for each in flow.parameters()):,} parameters, "
        line += f"{time.process_time() - began:.0f} s of processor time, "
        line += f"{result.steps} steps, {result.skipped_steps} skipped, "
        print(f"{line}validation {sf.bits_per_dim(flow, train[:HELD_OUT]):.3f}", flush=True)
        if not options.validate:
            bits = in_bits(log_probabilities(flow, test[: options.test_images]), flow)
            root = len(bits) ** 0.5
            line = f"    test {bits.mean():.3f} ± {bits.std() / root:.3f}"
            if last is not None:
                line += f" (its difference from the last ± {(bits - last).std() / root:.4f})"
            print(line, flush=True)
            last = bits
    if options.pictures:
        draw_pictures(flow, test, options.figures / f"images-{options.name}-{options.design}")


if __name__ == "__main__":
    main()

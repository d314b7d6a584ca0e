"""The time to 4,000 effective draws of the worst parameter, beside NumPyro's NUTS.

python benchmarks/posteriors/nuts.py DATA --seeds 0 1 2 3 4

DATA holds posteriordb's data files, and reference.json with the means and deviations of its draws.
Compiling, warming up and training count on both sides; importing the libraries does not.
"""

import argparse
import json
import re
import time
import warnings
from pathlib import Path

import jax
import numpy as np
import numpyro
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS
from numpyro_models import MODELS

from smoothflow.inference import infer
from smoothflow.inference.problem import columns

WANTED = 4000


def with_smoothflow(model, data, seed):
    began = time.process_time()
    found = infer(model, kwargs=data, seed=seed)
    seconds = time.process_time() - began
    evidence = "" if found.log_z is None else f"log Z {found.log_z:.3f} ± {found.log_z_error:.3f}"
    return seconds, found.draws, f"{evidence} {found.warnings or ''}"


def with_nuts(model, data, seed):
    """One chain with the default warm-up. Further draws are charged at their own speed."""
    began = time.process_time()
    chain = MCMC(NUTS(model), num_warmup=1000, num_samples=1000, progress_bar=False)
    chain.run(jax.random.key(seed), extra_fields=("num_steps",), **data)
    draws = {name: np.asarray(x) for name, x in chain.get_samples().items()}
    seconds = time.process_time() - began
    worst = min(float(effective_sample_size(x[None])) for x in columns(draws).values())

    # A compiled loop of the same transitions, so that NUTS is not charged for compiling twice.
    def transition(state, _):
        return chain.sampler.sample(state, (), data), None

    go_on = jax.jit(lambda state: jax.lax.scan(transition, state, length=200)[0])
    go_on = go_on.lower(chain.last_state).compile()
    began = time.process_time()
    jax.block_until_ready(go_on(chain.last_state))
    per_draw = (time.process_time() - began) / 200
    seconds += per_draw * 1000 * (WANTED / worst - 1)
    divergent = int(chain.get_extra_fields()["diverging"].sum())
    return seconds, draws, f"worst ESS {worst:.0f} of 1,000, {divergent} divergent"


def worst_mean(draws, reference):
    """The largest error of a mean, in the posterior's deviations. Stan counts from 1."""
    names = (
        re.sub(r"\d+(?=\])", lambda n: str(int(n[0]) - 1), each) for each in reference["names"]
    )
    values = columns(draws)
    means = np.array([values[name].mean() for name in names])
    return np.abs((means - reference["mean"]) / reference["sd"]).max()


METHODS = {"smoothflow": with_smoothflow, "nuts": with_nuts}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--problems", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    # Some of these posteriors are beyond float32, and smoothflow runs in float64 too.
    numpyro.enable_x64()
    references = json.loads((options.data / "reference.json").read_text())
    for name in options.problems:
        entries = json.loads((options.data / f"{name}.json").read_text())
        data = {key: np.array(x) if isinstance(x, list) else x for key, x in entries.items()}
        for seed in options.seeds:
            for method in options.methods:
                jax.clear_caches()
                seconds, draws, remark = METHODS[method](MODELS[name], data, seed)
                error = worst_mean(draws, references[name])
                print(
                    f"{name}, {method}, seed {seed}: {seconds:.1f} s, "
                    f"worst mean off by {error:.3f} s.d. {remark}",
                    flush=True,
                )


if __name__ == "__main__":
    main()

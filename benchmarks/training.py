"""Where a training step's time goes, and what copy-paste adds to it.

python -m benchmarks.training DATA MODEL...
"""

import sys
import time

from roaddata.training.device import choose_device
from roaddata.training.learner import Learner
from roaddata.training.planning import Setup

STEPS = 12


def mean_ms(job, items):
    job(items[0])
    started = time.perf_counter()
    for item in items:
        job(item)
    return 1000 * (time.perf_counter() - started) / len(items)


def main(data, *models):
    print(f"{'ms a step':16}{'learning':>10}{'loading':>10}{'pasting':>10}{'pasting %':>11}")
    for model in models:
        plain, pasted = (
            Setup.of(model, data, "light", None, {"copypaste": mode})
            for mode in ("none", "matched")
        )
        learner, batches = (
            Learner(plain.network(), plain.plan.recipe, choose_device()),
            plain.batches(),
        )
        plain.initialise(learner.model)
        loading, both = (
            min(mean_ms(source.__getitem__, range(4 * STEPS)) for _ in range(2))
            for source in (batches, pasted.batches())
        )
        ready = list(batches.stream(range(STEPS), 0, learner.device))
        learning = mean_ms(
            lambda batch, own=learner: float(sum(own.step(batch, 1, 99).values())), ready
        )
        share = 100 * (both - loading) / (learning + loading)
        print(f"{model:16}{learning:10.0f}{loading:10.1f}{both - loading:10.1f}{share:11.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])

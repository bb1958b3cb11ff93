"""Where a training step's time goes on a CPU, and whether the loader keeps a GPU fed.

python -m benchmarks.training DATA MODEL... [--preset NAME] [--weights FILE]
"""

import argparse
import itertools
import time
import warnings
from collections import Counter
from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch import nn
from torchvision.models.detection import rpn

from roaddata.core.parallel import usable_cores
from roaddata.models.fusion import Fusion
from roaddata.training.device import choose_device
from roaddata.training.learner import Learner
from roaddata.training.planning import Setup, loader_workers

_NOT_LAYERS = (rpn.RegionProposalNetwork, rpn.AnchorGenerator, Fusion)


def mean_ms(job, items, warm_up):
    items = iter(items)
    for item in itertools.islice(items, warm_up):
        job(item)
    started, count = synchronised_time(), sum(job(item) is not None for item in items)
    return 1000 * (synchronised_time() - started) / count


def synchronised_time():
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


@contextmanager
def clocked(learner):
    """Seconds in the network's layers, in the backward pass, and in the optimisers."""
    spent, starts = Counter(), []

    def start(*_):
        starts.append(time.perf_counter())

    def stop(name):
        started = starts.pop()
        spent[name] += 0 if starts else time.perf_counter() - started

    def backward(tensor, plain=torch.Tensor.backward):
        start()
        plain(tensor)
        stop("network")

    for module in learner.model.modules():
        if not isinstance(module, (*_NOT_LAYERS, nn.ModuleList)):
            module.register_forward_pre_hook(start)
            module.register_forward_hook(lambda *_: stop("network"))
    for optimiser in learner.optimisers:
        optimiser.register_step_pre_hook(start)
        optimiser.register_step_post_hook(lambda *_: stop("optimiser"))
    with patch.object(torch.Tensor, "backward", backward):
        yield spent


def on_a_cpu(learner, plain, pasted, steps=10):
    batches = plain.batches()
    loading, both = (
        min(mean_ms(source.__getitem__, range(50), 2) for _ in range(2))
        for source in (batches, pasted.batches())
    )
    ready = list(batches.stream(range(steps), 0, learner.device))
    mean_ms(lambda batch: learner.step(batch, 1, 99), ready[:2], 0)
    with clocked(learner) as spent:
        learning = mean_ms(lambda batch: learner.step(batch, 1, 99), ready, 0)
    network, optimiser = (1000 * spent[name] / steps for name in ("network", "optimiser"))
    parts = {"network": network, "optimiser": optimiser, "loading": loading}
    parts |= {"losses and the rest": learning - network - optimiser, "pasting adds": both - loading}
    whole = learning + loading
    return f"{whole:.0f} ms; " + ", ".join(f"{k} {v / whole:.1%}" for k, v in parts.items())


def on_a_gpu(learner, plain, pasted, steps=120):
    """The first 30 steps use up what the loader has prefetched."""
    workers = loader_workers(learner.device, usable_cores())

    def ms(batches):
        return mean_ms(lambda batch: learner.step(batch, 1, 99), batches, 30)

    ready = list(plain.batches().stream(range(10), 0, learner.device))
    cached = ms(ready * (steps // 10))
    with warnings.catch_warnings(record=True, action="always") as waits:
        torch.cuda.set_sync_debug_mode("warn")
        learner.step(ready[0], 1, 99)
        torch.cuda.set_sync_debug_mode("default")
    sources = {"files": plain.batches(cache=0), "default": plain.batches()}
    sources["pasted"] = pasted.batches()
    times = {k: ms(v.stream(range(steps), workers, learner.device)) for k, v in sources.items()}
    shares = ", ".join(f"{name} {cached / each:.0%}" for name, each in times.items())
    count = sum("called a synchronizing" in str(wait.message) for wait in waits)
    return f"{cached:.1f} ms and {count} waits on a resident batch; of that speed: {shares}"


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("data")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--preset", default="light")
    parser.add_argument("--weights")
    given, device = parser.parse_args(), choose_device()
    for model in given.models:
        changes = {"weights": given.weights} if given.weights and model != "dualpath" else {}
        plain, pasted = (
            Setup.of(model, given.data, given.preset, None, changes | {"copypaste": mode})
            for mode in ("none", "matched")
        )
        learner = Learner(plain.network(), plain.plan.recipe, device)
        plain.initialise(learner.model)
        measure = on_a_gpu if device.type == "cuda" else on_a_cpu
        print(f"{model:16}{measure(learner, plain, pasted)}", flush=True)


if __name__ == "__main__":
    main()

"""Run by `torchrun` on each of two ranks: trains plain, traced and stopped, and reports."""

import contextlib
import json
import signal
from pathlib import Path

import torch
from torch import distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.nn import functional as F

import autograd_magic as am
from tests.real.probes import digest
from tests.support.stopping import press_stop


def with_ddp(model):
    return nn.parallel.DistributedDataParallel(model)


def with_bucket_views(model):
    return nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)


def with_fully_shard(model):
    mesh = init_device_mesh("cpu", (distributed.get_world_size(),))
    for module in (model[0], model[2], model):
        fully_shard(module, mesh=mesh)
    return model


def with_flat_parameters(model):
    policy = torch.distributed.fsdp.wrap.ModuleWrapPolicy([nn.Linear])
    return FullyShardedDataParallel(model, auto_wrap_policy=policy, device_id=torch.device("cpu"))


WRAPPERS = {
    "ddp": with_ddp,
    "ddp with bucket views": with_bucket_views,
    "fsdp2": with_fully_shard,
    "fsdp1": with_flat_parameters,
}


class Midway(nn.Tanh):
    """Calls `action` between the two layers' backward."""

    action = None

    def forward(self, x):
        out = super().forward(x)
        if action := self.action:
            out.register_hook(lambda gradient: action())
        return out


def make(wrapper):
    torch.manual_seed(0)
    midway = Midway()
    model = wrapper(nn.Sequential(nn.Linear(4, 4), midway, nn.Linear(4, 2)))
    torch.manual_seed(distributed.get_rank())
    return model, midway, torch.optim.Adam(model.parameters())


def accumulate(model):
    loss = F.mse_loss(model(torch.randn(8, 4)), torch.randn(8, 2))
    loss.backward()


def train(wrapper, around):
    model, _, optimizer = make(wrapper)
    with around:
        for _ in range(3):
            optimizer.zero_grad()
            accumulate(model)
            optimizer.step()
    return digest([model, optimizer])


def stop_rank_one(wrapper):
    """In the second of two accumulating passes."""
    model, midway, _ = make(wrapper)
    accumulate(model)
    accumulate(model)
    whole = digest(model)
    model, midway, _ = make(wrapper)
    accumulate(model)
    before, message = digest(model), None
    midway.action = press_stop if distributed.get_rank() == 1 else None
    try:
        with am.record() as recording:
            accumulate(model)
    except (KeyboardInterrupt, RuntimeError) as error:
        message = f"{type(error).__name__}: {error}"
    state = {json.dumps(before): "restored", json.dumps(whole): "whole"}
    return {
        "message": message,
        "gradients": state.get(json.dumps(digest(model))),
        "status": recording.trace.passes[0].status,
    }


def stop_in_step():
    model, _, optimizer = make(with_ddp)
    accumulate(model)
    optimizer.register_step_pre_hook(lambda *_: press_stop())
    try:
        with am.record():
            optimizer.step()
    except KeyboardInterrupt as error:
        return str(error)


def main():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    distributed.init_process_group("gloo")
    rank = distributed.get_rank()
    report = {"step": stop_in_step()}
    for name, wrapper in WRAPPERS.items():
        recording = am.record()
        plain = train(wrapper, contextlib.nullcontext())
        report[name] = {"is_identical": train(wrapper, recording) == plain}
        recording.trace.save(f"{name}-{rank}.json")
    # Plain DDP is last, since its stop leaves rank 0 waiting until rank 1 has gone.
    for name, wrapper in reversed(WRAPPERS.items()):
        report[name] |= stop_rank_one(wrapper)
    Path(f"report-{rank}.json").write_text(json.dumps(report))


if __name__ == "__main__":
    main()

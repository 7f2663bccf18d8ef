"""A stop inside one of torch's functions that rewrite many tensors, at each point in turn."""

import copy
import itertools
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.nn import utils
from torch.nn.utils import parametrizations, parametrize, prune
from torch.optim import lr_scheduler, swa_utils
from torch.optim.sgd import sgd

import autograd_magic as am
from autograd_magic._stop import requests
from tests.support.oracles import bits
from tests.support.stopping import During, SignalAt, press_stop, stop_and_wait, wait_until

pytestmark = pytest.mark.filterwarnings("ignore")
POINTS = 12


class World:
    def __init__(self):
        torch.manual_seed(0)
        self.net = nn.Sequential(nn.Conv2d(2, 2, 2), nn.BatchNorm2d(2), nn.Conv2d(2, 2, 2))
        self.batch = torch.randn(3, 2, 4, 4)
        self.parameters = list(self.net.parameters())
        self.optimizer = torch.optim.Adam([{"params": [p]} for p in self.parameters], foreach=False)
        self.scheduler = lr_scheduler.ExponentialLR(self.optimizer, 0.5)
        self.average = swa_utils.AveragedModel(self.net)
        self.ema = swa_utils.AveragedModel(self.net, multi_avg_fn=swa_utils.get_ema_multi_avg_fn())
        self.ema.update_parameters(self.net)
        self.saved = copy.deepcopy((self.net.state_dict(), self.optimizer.state_dict()))
        self.net(self.batch).square().sum().backward()
        self.optimizer.step()
        self.zeros = {name: torch.zeros_like(p) for name, p in self.net[0].named_parameters()}
        self.weights = [(self.net[0], "weight"), (self.net[2], "weight")]

    def state(self):
        tensors = [
            *(t for net in (self.net, self.average, self.ema) for t in net.state_dict().values()),
            *(p.grad for p in self.parameters),
            *(t for state in self.optimizer.state.values() for t in state.values()),
        ]
        return (
            list(self.net.state_dict()),
            list(map(bits, tensors)),
            [(p.requires_grad, p.stride()) for p in self.parameters],
            [group["lr"] for group in self.optimizer.param_groups],
            (self.scheduler.last_epoch, self.net[1].momentum, self.net.training),
            (torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")),
        )


def functional_sgd(w):
    options = dict.fromkeys(["weight_decay", "momentum", "dampening", "nesterov", "maximize"], 0)
    gradients = [p.grad for p in w.parameters]
    sgd([p.data for p in w.parameters], gradients, [], lr=0.1, foreach=False, **options)


def initialise(module):
    for parameter in module.parameters(recurse=False):
        nn.init.ones_(parameter)


def in_modes(w):
    with torch.no_grad(), torch.autocast("cpu"):
        pass
    with torch.set_grad_enabled(False):
        pass


UPDATES = {
    "step": lambda w: w.optimizer.step(),
    "functional step": functional_sgd,
    "scheduler": lambda w: w.scheduler.step(),
    "zero_grad": lambda w: w.net.zero_grad(),
    "optimizer's zero_grad": lambda w: w.optimizer.zero_grad(set_to_none=False),
    "load_state_dict": lambda w: w.net.load_state_dict(w.saved[0]),
    "optimizer's load_state_dict": lambda w: w.optimizer.load_state_dict(w.saved[1]),
    "clip_grad_norm_": lambda w: utils.clip_grad_norm_(w.parameters, 0.01, foreach=False),
    "clip_grad_value_": lambda w: utils.clip_grad_value_(w.parameters, 1e-9, foreach=False),
    "clip_grads_with_norm_": lambda w: utils.clip_grads_with_norm_(
        w.parameters, 1, torch.tensor(2.0), foreach=False
    ),
    "half": lambda w: w.net.half(),
    "to": lambda w: w.net.to(torch.float64),
    "apply": lambda w: w.net.apply(initialise),
    "reset_parameters": lambda w: w.net[0].reset_parameters(),
    "requires_grad_": lambda w: w.net.requires_grad_(False),
    "vector_to_parameters": lambda w: utils.vector_to_parameters(torch.zeros(40), w.parameters),
    "memory format": lambda w: utils.convert_conv2d_weight_memory_format(
        w.net, torch.channels_last
    ),
    "SWA": lambda w: w.average.update_parameters(w.net),
    "EMA": lambda w: w.ema.update_parameters(w.net),
    "update_bn": lambda w: swa_utils.update_bn([w.batch] * 2, w.net),
    "prune": lambda w: prune.global_unstructured(w.weights, prune.L1Unstructured, amount=0.5),
    "weight_norm": lambda w: parametrizations.weight_norm(w.net[0]),
    "parametrize": lambda w: parametrize.register_parametrization(w.net[0], "bias", nn.Tanh()),
    "functional_call": lambda w: torch.func.functional_call(w.net[0], w.zeros, w.batch),
    "no_grad and autocast": in_modes,
}


def run_with_press_at(position, work):
    """Position 0 presses nothing. Returns the number of positions, and the stop's message."""
    sender = SignalAt(position, events=("call", "c_return"))
    try:
        with am.record(light=True):
            sender.start()
            work()
            sender.stop()
    except KeyboardInterrupt as stop:
        return sender.seen, str(stop)
    assert sender.where is None, "lost"
    return sender.seen, None


@pytest.mark.parametrize("name", UPDATES)
def test_an_update_happens_entirely_or_not_at_all(name):
    for _ in range(2):  # The first run imports and caches.
        world = World()
        untouched = world.state()
        count, _ = run_with_press_at(0, lambda world=world: UPDATES[name](world))
    finished = world.state()
    assert (finished == untouched) == (name in ("functional_call", "no_grad and autocast"))
    for position in range(1, count, 1 if name == "no_grad and autocast" else count // POINTS):
        world = World()
        run_with_press_at(position, lambda world=world: UPDATES[name](world))
        assert world.state() in (untouched, finished), position


def test_a_later_press_leaves_an_update_that_may_never_end(capsys):
    def stuck(module):
        stop_and_wait()
        wait_until(lambda: requests.pending[0].is_announced)
        for _ in range(1200):
            press_stop()
            time.sleep(0.05)

    with pytest.raises(KeyboardInterrupt, match=r"apply\(\), which did NOT finish"), am.record():
        nn.Linear(1, 1).apply(stuck)
    assert "To leave it half done, press Stop again" in capsys.readouterr().err


class MixedPrecision:
    """Two optimizers and one scaler, as in a GAN."""

    def __init__(self, fused=False):
        self.weights = [torch.ones(2, requires_grad=True) for _ in range(2)]
        self.optimizers = [torch.optim.SGD([w], lr=0.25, fused=fused) for w in self.weights]
        self.scaler = torch.amp.GradScaler("cpu")

    def step(self, after_unscaling=int, in_second_pass=int):
        first, second = self.optimizers
        first.zero_grad()
        second.zero_grad()
        self.scaler.scale(self.weights[0].sum()).backward()
        self.scaler.unscale_(first)
        after_unscaling()
        self.scaler.step(first)
        self.scaler.scale(During.apply(self.weights[1], in_second_pass).sum()).backward()
        self.scaler.step(second)
        self.scaler.update()

    def moves_in_a_step(self):
        before = torch.cat(self.weights)
        self.step()
        return (before - torch.cat(self.weights)).tolist()


@pytest.mark.parametrize("fused", [False, True])
def test_after_a_stop_anywhere_in_a_scaled_step_the_next_is_ordinary(fused):
    run_with_press_at(0, MixedPrecision(fused).step)
    count, _ = run_with_press_at(0, MixedPrecision(fused).step)
    for position in range(1, count, count // 80):
        training = MixedPrecision(fused)
        run_with_press_at(position, training.step)
        assert training.moves_in_a_step() == [0.25] * 4, position


@pytest.mark.parametrize(
    ("where", "said", "steps_counted"),
    [("after_unscaling", "was reset", 0), ("in_second_pass", "update() was called", 1)],
)
def test_the_stop_says_what_it_did_to_the_scaler(where, said, steps_counted):
    training = MixedPrecision()
    with am.record():
        with pytest.raises(KeyboardInterrupt) as raised:
            training.step(**{where: lambda: signal.raise_signal(signal.SIGINT)})
        assert said in str(raised.value)
        assert training.scaler.state_dict()["_growth_tracker"] == steps_counted
        assert training.moves_in_a_step() == [0.25] * 4


def test_a_timeout_off_the_main_thread_resets_the_scaler_too():
    def until_timed_out():
        with pytest.raises(TimeoutError), am.record(timeout=0.3):
            training.step(after_unscaling=lambda: [None for _ in itertools.count() if False])

    training = MixedPrecision()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(until_timed_out).result()
    assert training.moves_in_a_step() == [0.25] * 4


def test_a_scaler_that_the_stopped_code_never_used_is_left_alone():
    training = MixedPrecision()
    (w, _), (optimizer, _), scaler = training.weights, training.optimizers, training.scaler
    with am.record():
        scaler.scale(w.sum()).backward()
        scaler.unscale_(optimizer)
    with pytest.raises(KeyboardInterrupt), am.record():
        signal.raise_signal(signal.SIGINT)
    scaler.step(optimizer)
    assert w.tolist() == [0.75, 0.75]


def test_a_finally_block_can_still_update_the_scaler():
    training = MixedPrecision()
    with pytest.raises(KeyboardInterrupt), am.record():
        try:
            training.step(in_second_pass=press_stop)
        finally:
            training.scaler.update()
    assert training.scaler.state_dict()["_growth_tracker"] == 1
    assert training.moves_in_a_step() == [0.25] * 4


@pytest.mark.parametrize("search", [None, "strong_wolfe"])
@pytest.mark.parametrize("evaluation", [1, 3])
def test_after_a_stop_lbfgs_steps_as_a_new_one_would(search, evaluation):
    def closure():
        w.grad = None
        if next(calls) == evaluation:
            press_stop()
        (loss := (w**4).sum()).backward()
        return loss

    w, calls = torch.tensor([1.0, 2.0], requires_grad=True), itertools.count(1)
    stopped, new = (torch.optim.LBFGS([w], max_iter=5, line_search_fn=search) for _ in range(2))
    with pytest.raises(KeyboardInterrupt) as raised, am.record():
        stopped.step(closure)
    assert ("state was cleared" in str(raised.value)) == (evaluation > 1)
    start, results = w.detach().clone(), []
    for optimizer in (stopped, new):
        w.data.copy_(start)
        optimizer.step(closure)
        results.append(bits(w))
    assert results[0] == results[1]


def test_a_lazy_module_is_initialised_entirely_or_not_at_all():
    def first_forward():
        torch.manual_seed(0)
        lazy(torch.ones(3))

    for _ in range(2):
        lazy = nn.LazyLinear(2)
        count, _ = run_with_press_at(0, first_forward)
    expected = bits(lazy.weight), bits(lazy.bias)
    for position in range(1, count, count // 40):
        lazy = nn.LazyLinear(2)
        run_with_press_at(position, first_forward)
        first_forward()
        assert (bits(lazy.weight), bits(lazy.bias)) == expected, position


def test_a_timeout_off_the_main_thread_ends_a_loop_of_nothing_but_steps():
    def loop():
        with pytest.raises(TimeoutError), am.record(timeout=0.05):
            while True:
                optimizer.step()

    weights = [torch.zeros((), requires_grad=True) for _ in range(20)]
    optimizer = torch.optim.SGD(weights, lr=1, foreach=False)
    for weight in weights:
        weight.grad = torch.ones(())
    with ThreadPoolExecutor(1) as pool:
        pool.submit(loop).result()
    assert len({weight.item() for weight in weights}) == 1

"""Verdicts and advice go by what was computed, and not by how it was spelled."""

import pytest

from tests.rules.running import run

HUGE = "torch.tensor([3e38, 3e38, -3e38, 1.0], requires_grad=True)"
SMALL = "torch.tensor([0.0, -1.0, 2.0, 1.0], requires_grad=True)"


@pytest.mark.parametrize(
    ("x", "result", "advice"),
    [
        (HUGE, "F.layer_norm(x, (4,))", "Scale this op's inputs down"),
        (HUGE, "F.group_norm(x[None, None], 1)", "Scale this op's inputs down"),
        (HUGE, "x.norm()", "Scale this op's inputs down"),
        (HUGE, "x.abs().mean()", "Scale this op's inputs down"),
        (HUGE, "F.log_softmax(x, 0)", "Scale this op's inputs down"),
        (HUGE, "x ** 2", "scale the base down"),
        (SMALL, "x.log()", "above zero"),
        (SMALL, "(x * 1).log_()", "above zero"),
        (SMALL, "torch.special.xlogy(x + 2, x)", "above zero"),
        (SMALL, "x.log1p()", "above -1"),
        (SMALL, "1 / x", "denominator"),
        (SMALL, "x / x", "denominator"),
        (SMALL, "x.arccos()", "[-1 + eps, 1 - eps]"),
        (SMALL, "x.acosh()", "above 1"),
        (SMALL, "F.cross_entropy(x[None], torch.tensor([-100]))", "ignore_index"),
    ],
)
def test_the_advice_for_a_nan_or_an_inf(x, result, advice):
    (finding,) = run(f"x = {x}\n({result}).sum().backward()").trace.findings
    assert finding.kind == "nonfinite-forward"
    assert advice in finding.fix


def kinds_for(term):
    source = f"""
        w = nn.Parameter(torch.rand(4) + 1)
        soft = w.square().sum()
        hard = soft.round()
        (soft + {term}).backward()
    """
    return [finding.kind for finding in run(source).alarms]


@pytest.mark.parametrize(
    "correction", ["hard - soft", "torch.rsub(soft, hard)", "hard.subtract(soft)"]
)
def test_a_straight_through_estimator_is_sound(correction):
    assert kinds_for(f"({correction}).detach()") == []


@pytest.mark.parametrize(
    "term", ["0.25 * w.sum().item()", "0.125 * w.sum().item()", "(w.sum() + w.prod()).detach()"]
)
def test_a_constant_term_is_named(term):
    assert kinds_for(term) == ["graph-cut"]

"""`no-grad-param` for tensors on the loss's path that an update still cannot move."""

from collections.abc import Iterator

from .._model import Finding, Location
from .._model.evidence.history import History, Leaf, NonLeaf
from .unreached import KIND, crashed_at
from .wording import finding, line, listed, named


def wiped(history: History) -> Iterator[Finding]:
    by_line: dict[Location, list[Leaf]] = {}
    for leaf in history.leaves:
        if leaf.wiped_at and not leaf.updates:
            by_line.setdefault(leaf.wiped_at, []).append(leaf)
    for location, leaves in by_line.items():
        stepped_at = leaves[0].stepped_at
        # Clearing one layer's gradients before each step is a way to freeze it.
        is_all = not any(x.updates for x in history.leaves if x.stepped_at == stepped_at)
        yield finding(
            KIND,
            "warning" if is_all else "note",
            location,
            f"The gradients of {listed(leaves)} are cleared here, after backward() and before "
            f"the step on {line(stepped_at, location)}, which has nothing to apply.",
            "Clear them before backward(), or after the step.",
            [("optimizer step", stepped_at)],
        )


def non_leaf(found: NonLeaf, history: History) -> Finding | None:
    name, location = named(found.name, "the tensor"), found.made_at or found.asked_at
    crashed = crashed_at(found.asked_at, history)
    if not (found.requires_grad or crashed):
        return None
    effect = "its .grad stays None"
    if found.by_optimizer:
        effect = "an optimizer cannot train it"
    what = f"the result of `{found.op}`" if found.op else "a computed tensor"
    what = f"is {what} and not a leaf" if found.requires_grad else "does not require grad"
    return finding(
        KIND,
        "error" if crashed or found.by_optimizer else "warning",
        location,
        f"{name} {what}, so {effect} ({line(found.asked_at, location)}).",
        "Compute the value first and call .requires_grad_() last, and update it in place under "
        "torch.no_grad(). To see an intermediate gradient, call .retain_grad() on it.",
        [("needed as a leaf", found.asked_at)],
    )


def untrainable(history: History) -> Iterator[Finding]:
    """A frozen nn.Parameter is a choice, but a plain tensor requires no grad unless asked to."""
    for leaf in history.leaves:
        if leaf.steps and not (leaf.is_parameter or leaf.trainable or leaf.got_gradient):
            yield finding(
                KIND,
                "warning",
                leaf.made_at or leaf.enrolled_at,
                f"The optimizer on {line(leaf.enrolled_at, leaf.made_at)} holds "
                f"{named(leaf.name, 'this tensor')}, but it requires no grad and got none.",
                "Create it with requires_grad=True.",
                [("optimizer", leaf.enrolled_at)],
            )


def left_out(history: History) -> Iterator[Finding]:
    """Parameters that got gradients, in a model whose optimizer never heard of them."""
    if not any(leaf.steps for leaf in history.leaves):
        return
    by_line: dict[Location | None, list[Leaf]] = {}
    for leaf in history.leaves:
        if leaf.is_stray and leaf.got_gradient and not (leaf.steps or leaf.updates):
            by_line.setdefault(leaf.made_at or leaf.used_at, []).append(leaf)
    for location, leaves in by_line.items():
        yield finding(
            KIND,
            "warning",
            location,
            f"{listed(leaves)} made here got gradients, but no optimizer updates them: the model "
            "uses them without having them among its parameters.",
            "Assign the nn.Parameter itself to an attribute in __init__, with any scaling or "
            ".to() inside the brackets, and keep layers in an nn.ModuleList.",
            [("used", leaves[0].used_at)],
        )

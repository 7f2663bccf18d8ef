"""A pass's nodes in the order in which gradients reach them."""

from .._model import Pass

Neighbours = list[list[int]]


def neighbours(run: Pass) -> tuple[Neighbours, Neighbours]:
    """For each node, the distinct nodes that send it a gradient, and those that it sends one to."""
    senders: Neighbours = [[] for _ in run.columns.name]
    receivers: Neighbours = [[] for _ in run.columns.name]
    for source, target in dict.fromkeys(run.edges):
        senders[target].append(source)
        receivers[source].append(target)
    return senders, receivers


def engine_order(run: Pass) -> list[int]:
    """The nodes that started, earliest first."""
    started = [(time, index) for index, time in enumerate(run.columns.start_ns) if time is not None]
    return [index for _, index in sorted(started)]


def backward_order(run: Pass) -> list[int]:
    """The engine's order, then the nodes that never started, each after all its senders."""
    order = engine_order(run)
    if len(order) == len(run.columns.name):
        return order
    senders, receivers = neighbours(run)
    placed = set(order)
    waiting = {
        index: sum(sender not in placed for sender in its_senders)
        for index, its_senders in enumerate(senders)
        if index not in placed
    }
    # A stack finishes one branch before the next, which keeps a module's nodes together.
    ready = [index for index, count in reversed(waiting.items()) if count == 0]
    while ready:
        order.append(index := ready.pop())
        del waiting[index]
        for receiver in receivers[index]:
            if receiver in waiting:
                waiting[receiver] -= 1
                if waiting[receiver] == 0:
                    ready.append(receiver)
    return order + list(waiting)  # Only a file edited by hand can have a cycle left.

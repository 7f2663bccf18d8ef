"""Where each op goes in the tree of modules."""

from itertools import groupby

from .._model import NodeColumns


def common_start(path: list[str], other: list[str]) -> list[str]:
    pairs = zip(path, other, strict=False)
    length = next((at for at, (a, b) in enumerate(pairs) if a != b), min(len(path), len(other)))
    return path[:length]


def nesting_paths(columns: NodeColumns, ops: list[int]) -> list[list[str]]:
    """Each op's module path, split at the dots, for ops in backward order.

    A helper module that no model holds, such as `nn.ReLU()(x)`, is known only by its class. It
    goes inside the layer that it interrupts, which it would otherwise cut in two.
    """
    split = {module: module.split(".") if module else [] for module in set(columns.module)}
    with_parameters = {name.partition(".")[0] for name in columns.parameter if name}

    def is_helper(path: list[str]) -> bool:
        return bool(path) and path[0][:1].isupper() and path[0] not in with_parameters

    paths = [split[columns.module[op]] for op in ops]
    start = 0
    for helper, stretch in groupby(paths.copy(), is_helper):
        end = start + len(list(stretch))
        if helper and start > 0 and end < len(paths):
            around = common_start(paths[start - 1], paths[end])
            paths[start:end] = [around + path for path in paths[start:end]]
        start = end
    return paths

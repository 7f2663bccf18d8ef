"""`non-scalar-backward`: a backward call on a loss with more than one element."""

from .._model import Finding
from .._model.evidence.failures import NonScalar
from .wording import finding, line, named, shape


def non_scalar(failure: NonScalar) -> Finding:
    loss = named(failure.name, "the loss")
    needs = "the gradient given for it has another shape"
    if "scalar" in failure.error:
        needs = "a backward pass can start unaided only from a single number"
    return finding(
        "non-scalar-backward",
        "error",
        failure.location,
        f"{loss}, from {line(failure.made_at, failure.location)}, has shape "
        f"{shape(failure.shape)}, but {needs}.",
        "Reduce it first with .mean() or .sum(), or pass a gradient of the same shape, such as "
        "torch.ones_like() of it.",
        [("loss", failure.made_at)],
    )

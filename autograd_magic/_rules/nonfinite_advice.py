"""What to do about a NaN or an Inf, by the op that made it and by how it did."""

from typing import Literal

How = Literal["NaN", "Inf", "backward", "masked"]
"""It made a NaN or an Inf from finite operands, did so in its backward, or was given infinities."""

_LOGS = "log log2 log10 xlogy entr kl_div binary_cross_entropy poisson_nll_loss"
_ROOTS = "sqrt rsqrt pow float_power"
_LENGTHS = """
    norm vector_norm matrix_norm frobenius_norm dist cdist pdist euclidean_dist pairwise_distance
    hypot
"""
_SPREADS = "std var std_mean var_mean cov"
_SOFTMAXES = """
    softmax log_softmax safe_softmax softmin logsumexp multi_head_attention_forward
    scaled_dot_product_attention scaled_dot_product_flash_attention_for_cpu
    scaled_dot_product_flash_attention scaled_dot_product_efficient_attention
    scaled_dot_product_cudnn_attention
"""
_DECOMPOSITIONS = """
    eig eigh eigvals eigvalsh svd svdvals qr lu cholesky cholesky_ex inv inv_ex inverse pinv
    pinverse solve solve_ex solve_triangular lstsq slogdet logdet
"""

_ADVICE = (
    (
        _SOFTMAXES,
        "masked backward",
        "Leave at least one position of each row unmasked, or mask with a large finite number.",
    ),
    (
        _LOGS,
        "NaN Inf backward",
        "Keep the argument above zero with .clamp_min(eps) before this op, or work from logits "
        "with log_softmax, logsigmoid or binary_cross_entropy_with_logits.",
    ),
    ("log1p", "NaN Inf backward", "Keep the argument above -1 with .clamp_min(-1 + eps)."),
    ("logit", "NaN Inf backward", "Keep the argument between 0 and 1, by passing eps."),
    (
        "pow float_power",
        "Inf",
        "If the exponent is negative, keep the base away from zero. If not, scale the base down, "
        "or compute in a wider type.",
    ),
    (
        _ROOTS,
        "NaN Inf backward",
        "Keep the argument above zero: add a small eps, or .clamp_min(eps), before this op.",
    ),
    (
        f"{_LENGTHS} std std_mean",
        "backward",
        "Its derivative is undefined where its result is zero. Leave such entries out, or take "
        "the root yourself, of the squares plus a small eps.",
    ),
    (
        "div divide true_divide truediv itruediv floor_divide floordiv addcdiv reciprocal",
        "NaN Inf backward",
        "Keep the denominator away from zero, by adding a small eps.",
    ),
    (
        "acos arccos asin arcsin atanh arctanh erfinv",
        "NaN Inf backward",
        "Clamp the argument to [-1 + eps, 1 - eps] before this op.",
    ),
    ("acosh arccosh", "NaN backward", "Keep the argument above 1 with .clamp_min(1 + eps)."),
    (
        "exp exp2 expm1",
        "Inf backward",
        "Subtract the maximum or clamp the argument first, or use logsumexp, softmax or softplus.",
    ),
    (
        _SPREADS,
        "NaN backward",
        "Give it at least two values along the reduced dimension, or pass correction=0.",
    ),
    (
        "mean nanmean mse_loss l1_loss smooth_l1_loss",
        "NaN",
        "Make sure that there are enough elements: an empty selection has no mean.",
    ),
    (
        "cross_entropy nll_loss",
        "NaN",
        "Skip a batch that is empty, or whose targets all have ignore_index or a weight of zero.",
    ),
    (
        _DECOMPOSITIONS,
        "NaN Inf backward",
        "Add a small, uneven jitter to the diagonal before this op.",
    ),
)
_BY_OP = {
    (op, how): cure
    for ops, hows, cure in reversed(_ADVICE)  # So that the first row that fits counts.
    for op in ops.split()
    for how in hows.split()
}


def advice(op: str, how: How) -> str | None:
    """By the op's whole name, since `layer_norm` is no norm and `logsigmoid` needs no clamp."""
    name = op.strip("_").removeprefix("foreach_").removeprefix("linalg_").removeprefix("special_")
    return _BY_OP.get((name, how))

"""How dependably a case passes."""

from math import comb

from assay.core.errors import UsageError


def pass_hat_k(passes: int, trials: int, k: int) -> float:
    """The unbiased estimate of the chance that `k` runs of a case all pass."""
    if not (0 <= passes <= trials and 1 <= k <= trials):
        raise UsageError(
            f"pass^k needs 0 <= passes <= trials and 1 <= k <= trials, "
            f"not passes={passes}, trials={trials} and k={k}."
        )
    return comb(passes, k) / comb(trials, k)

"""The check that compares numbers, however they are written."""

import re
from decimal import Decimal, DecimalException
from typing import Any

from assay.core.errors import EvaluatorError, UsageError
from assay.core.jsonform import as_text, preview
from assay.core.trials import PASSED, Verdict, fail
from assay.evaluators.evaluator import Evaluator
from assay.evaluators.fields import field_check

_NUMBER = r"""(?x)
    (?P<minus> (?<![\w)%]) [-\u2212] [$€£¥]? )?    # the hyphen in 3-4 is no sign
    (?P<digits>
        (?: [0-9]{1,3} (?: ,[0-9]{3} )+ (?![0-9]) | [0-9]+ ) (?: \.[0-9]+ )?
        | (?<![\w.]) \.[0-9]+
    )
    (?P<exponent> [eE][-+]?[0-9]{1,3} (?!\w) )?
    (?: / (?P<divisor> 0*[1-9][0-9]* ) (?![0-9/]) )?
"""


def numeric(
    field: str | None = None,
    *,
    tolerance: float = 0.0,
    relative: float = 0.0,
    after: str | None = None,
    name: str | None = None,
) -> Evaluator:
    """Passes when the last number in the output equals the number in `expected`.

    `tolerance` is the absolute difference allowed, and `relative` a share of `expected`. With
    `after`, such as "Answer:", it is the first number after the last such marker that counts.
    """
    for setting in (tolerance, relative):
        if not isinstance(setting, int | float) or not setting >= 0:
            raise UsageError(f"The tolerances of numeric are 0 or more, not {setting!r}.")

    def check(output: Any, expected: Any) -> Verdict:
        references = numbers_in(expected)
        if len(references) != 1:
            raise EvaluatorError(
                f"numeric needs one number in `expected`, not {preview(expected)}."
            )
        if after is None:
            found = numbers_in(output)[-1:]
        elif after in (text := as_text(output)):
            found = numbers_in(text.rpartition(after)[2])[:1]
        else:
            return fail(f"{preview(after)} not found in {preview(output)}")
        if not found:
            return fail(f"no number in {preview(output)}")
        got, wanted = found[0], references[0]
        if abs(got - wanted) <= max(Decimal(str(tolerance)), Decimal(str(relative)) * abs(wanted)):
            return PASSED
        return fail(f"got {got}, expected {wanted}")

    settings = {"tolerance": tolerance, "relative": relative, "after": after}
    return field_check(check, "numeric", field, name, **settings)


def numbers_in(value: Any) -> list[Decimal]:
    """Reads 1,200.50, -$3, 1e-3 and 3/4. A comma separates thousands, never decimals."""
    if isinstance(value, float):
        # Fifteen digits hide binary rounding, so that 0.1 + 0.2 is 0.3.
        value = f"{value:.15g}"
    numbers = []
    for match in re.finditer(_NUMBER, as_text(value)):
        try:
            number = Decimal(match["digits"].replace(",", "") + (match["exponent"] or ""))
            if match["divisor"]:
                number /= Decimal(match["divisor"])
        except DecimalException:
            continue
        numbers.append(number.copy_negate() if match["minus"] else number)
    return numbers

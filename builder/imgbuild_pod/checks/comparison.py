"""Checks that the baked kernels compute the right thing, which a hit alone does not show."""

from __future__ import annotations

import difflib
import itertools
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal

from imgbuild_pod import layout
from imgbuild_pod.checks.trial import UNCOMPILED, Trial
from imgbuild_pod.inductor import generated
from imgbuild_pod.manifest import Run
from imgbuild_pod.report import Check

FIRST = 5  # losses of each rank. Later, rounding errors have grown too far
# As shares of the largest loss. benchmarks/loss_tolerance.py measures what sound runs need.
TOLERANCES = {"float32": 1e-4, "float16": 2e-3, "bfloat16": 1e-2}
_SMALLEST_SCALE = 0.01  # a loss nearer to 0 is what is left of larger terms, and has their errors
_STRICT = "`smoke: {strict: true}` checks its kernels in another way"


@dataclass(frozen=True)
class Gap:
    """Between two runs' first losses. Both figures are shares of the largest loss."""

    ours: list[str]
    theirs: list[str]
    largest: float
    allowed: float  # the tolerance, and one in the last digit that was printed

    @property
    def is_small(self) -> bool:
        return self.largest <= self.allowed

    def __str__(self) -> str:
        return f"{', '.join(self.ours)} against {', '.join(self.theirs)}"


def gap(ours: Trial, theirs: Trial, tolerance: float) -> Gap | None:
    """None if their losses can't be paired."""
    if theirs.finished.failure or theirs.divergence():
        return None
    # A progress bar repeats a loss as often as time allows. But so do two steps that round alike.
    mine, others = ours.losses(), theirs.losses()
    readings = ((_without_repeats(mine), _without_repeats(others)), (mine, others))
    found = (_gap(_first(a, ours.run), _first(b, ours.run), tolerance) for a, b in readings)
    return min(filter(None, found), key=lambda each: not each.is_small, default=None)


def with_uncompiled(baked: Trial, again: Callable[[Mapping[str, str]], Trial]) -> Check:
    """`again` runs the command once more, with the same seed and these variables."""
    check_id, sources = f"losses:{baked.run.id}", baked.sources()

    def not_compared(reason: str) -> Check:
        return Check(check_id, "skip", f"not compared with an uncompiled run: {reason}")

    if not sources:
        return not_compared("it ran no graph of torch.compile's, which alone can be switched off")
    if not baked.losses():
        return not_compared(f"it printed no loss. `loss_pattern` can find one, and {_STRICT}")
    tolerance, plain = _tolerance(baked), again(UNCOMPILED)
    found = gap(baked, plain, tolerance)
    if plain.sources() or not found:
        return not_compared(f"{_why_unusable(plain)}. {_STRICT}")
    if not found.is_small:
        if generated.draws_random_numbers(sources):
            why = "its graphs draw random numbers, as dropout does, and compiled ones draw others"
            return not_compared(f"{why}. {_STRICT}")
        repeated = again(UNCOMPILED)
        noise = gap(plain, repeated, tolerance / 2)
        if not (noise and noise.is_small):
            return not_compared(f"two uncompiled runs differ too, with the same seed. {_STRICT}")
        # A first run can differ from later ones by what it leaves behind, such as prepared data.
        found = gap(again({}), repeated, tolerance) or found
    figures = {
        "losses_compared": len(found.ours),
        "loss_difference": found.largest,
        "loss_difference_allowed": found.allowed,
    }
    verdict = f"differ by {found.largest:.1e} of the loss, and {found.allowed:.1e} is allowed"
    if found.is_small:
        message = f"its first {len(found.ours)} losses and an uncompiled run's {verdict}"
        return Check(check_id, "pass", message, plain.finished.seconds, figures=figures)
    message = (
        f"the baked kernels give other losses than an uncompiled run: {found}. They {verdict}. "
        "If that is this program's own rounding, raise its `loss_tolerance`"
    )
    return Check(check_id, "fail", message, plain.finished.seconds, figures=figures)


def with_cold(baked: Trial, again: Callable[[Mapping[str, str]], Trial]) -> Check:
    """The strict check: what this device compiles from nothing must be what was baked."""
    check_id = f"kernels:{baked.run.id}"
    ours = set(map(generated.essence, baked.sources()))
    if not ours:
        return Check(check_id, "skip", "not compared: it ran no graph of torch.compile's")
    with tempfile.TemporaryDirectory() as empty:
        cold = again({name: f"{empty}/{part}" for name, part in layout.CACHE_VARIABLES.items()})
        fresh = set(map(generated.essence, cold.sources()))
    if fault := cold.breakage():
        return cold.finished.as_failed_check(check_id, f"compiled cold, it {fault}")
    if not cold.count("miss"):
        return Check(check_id, "fail", "it chooses its own cache folder, so it can't be run cold")
    if strange := ours - fresh:
        message = f"{len(strange)} of {len(ours)} baked graphs are not what this device compiles"
        return Check(check_id, "fail", message, output=_differences(min(strange), fresh))
    message = f"the sources of {len(ours)} graphs are those that this device compiles"
    # Constant tensors are in no source, and nor is a change to a compiled file.
    found = gap(baked, cold, _tolerance(baked))
    if found and not found.is_small:
        noise = gap(baked, again({}), _tolerance(baked) / 2)
        if noise and noise.is_small:
            return Check(check_id, "fail", f"{message}, yet the losses differ: {found}")
    losses = "and so are the losses" if found and found.is_small else "the losses are not compared"
    return Check(check_id, "pass", f"{message}; {losses}", cold.finished.seconds, graphs=len(ours))


def _gap(mine: list[str], others: list[str], tolerance: float) -> Gap | None:
    if not mine or len(mine) != len(others):
        return None
    pairs = [(Decimal(one), Decimal(other)) for one, other in zip(mine, others)]
    scale = max(_SMALLEST_SCALE, *(float(abs(loss)) for pair in pairs for loss in pair))
    # For each pair: the difference, and the most that is allowed.
    errors = [
        (float(abs(a - b)) / scale, tolerance + min(_last_digit(a), _last_digit(b)) / scale)
        for a, b in pairs
    ]
    too_large = [(error, limit) for error, limit in errors if error > limit]
    largest = max(error for error, _ in errors)
    return Gap(mine, others, *max(too_large or [(largest, max(limit for _, limit in errors))]))


def _tolerance(baked: Trial) -> float:
    return baked.run.loss_tolerance or TOLERANCES[generated.coarsest_dtype(baked.sources())]


def _without_repeats(losses: list[str]) -> list[str]:
    return [loss for loss, _ in itertools.groupby(losses)]


def _first(losses: list[str], run: Run) -> list[str]:
    """Ranks print in any order."""
    first = losses[: FIRST * run.gpu_count]
    return sorted(first, key=float) if run.gpu_count > 1 else first


def _last_digit(loss: Decimal) -> float:
    return 10.0 ** int(loss.as_tuple().exponent)


def _why_unusable(plain: Trial) -> str:
    if plain.ran_out_of_memory():
        return "that doesn't fit in the card's memory"
    if plain.sources():
        return "it compiles even with TORCHDYNAMO_DISABLE=1"
    fault = plain.finished.failure or plain.divergence()
    return f"that {fault or 'printed another number of losses'}"


def _differences(baked: tuple[str, ...], fresh: set[tuple[str, ...]]) -> list[str]:
    nearest = max(fresh, key=lambda lines: len(set(lines) & set(baked)), default=())
    changes = difflib.unified_diff(nearest, baked, "compiled here", "baked", n=0, lineterm="")
    return list(itertools.islice(changes, 20))

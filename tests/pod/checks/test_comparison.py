"""The verdicts, from trials whose losses are given. test_the_promise.py has real ones."""

import pytest

from imgbuild_pod.checks import comparison
from imgbuild_pod.checks.trial import Trial
from imgbuild_pod.manifest import Run
from imgbuild_pod.system.process import Finished

FLOAT32 = "buf0 = empty_strided_cpu((8,), (1,), torch.float32)"
BFLOAT16 = FLOAT32.replace("float32", "bfloat16")
DROPOUT = f"{FLOAT32}\ntmp2 = tl.rand(tmp0, tmp1)"
SOUND = "2.50000 2.40000"


@pytest.fixture
def compare(tmp_path):
    """`later` are the losses of the runs that follow the baked one. All must be asked for."""

    def verdict(baked, *later, source=FLOAT32, **settings):
        (tmp_path / "graph.py").write_text(source)
        run, later = Run("a", "a", "train", 5, **settings), list(later)

        def trial(printed, compiled):
            failure = "exited with status 1" if "memory" in printed else None
            lines = [printed] if failure else [f"loss {loss}" for loss in printed.split()]
            reports = [{"hit": 1, "sources": [str(tmp_path / "graph.py")]}] * compiled
            return Trial(run, Finished(lines, 1.0, failure), reports, [])

        check = comparison.with_uncompiled(
            trial(baked, True), lambda env: trial(later.pop(0), not env)
        )
        assert not later
        return check

    return verdict


@pytest.mark.parametrize(
    ("baked", "plain", "settings"),
    [
        (SOUND, "2.50010 2.40010", {}),
        ("2.5 2.4", "2.5 2.3", {}),  # as it was rounded
        (SOUND, "2.51000 2.39000", {"source": BFLOAT16}),
        (SOUND, "2.60000 2.40000", {"loss_tolerance": 0.05}),
        ("2.50000 2.50000 2.40000", SOUND, {}),  # a progress bar that was drawn twice
        ("9.9 9.8 9.8 9.0 8.0 7.0", "9.9 9.8 9.7 9.0 8.0 7.0", {}),  # two steps that round alike
        (SOUND, "2.40000 2.50000", {"gpu_count": 2}),
        ("1e-9 -2e-9", "3e-9 1e-9", {}),
        ("5.0 4.0 3.0 2.0 1.0 0.1", "5.0 4.0 3.0 2.0 1.0 0.9", {}),
    ],
)
def test_rounding_passes_with_one_more_run(compare, baked, plain, settings):
    assert compare(baked, plain, **settings).status == "pass"


def test_a_difference_that_can_be_repeated_fails(compare):
    wrong = "2.50000 2.40100"
    check = compare(wrong, SOUND, SOUND, wrong)
    assert check.status == "fail"
    assert "2.50000, 2.40100 against 2.50000, 2.40000" in check.message


def test_a_first_run_that_prepared_something_is_given_another_chance(compare):
    assert compare("2.90000 2.80000", SOUND, SOUND, SOUND).status == "pass"


@pytest.mark.parametrize(
    ("runs", "source", "reason"),
    [
        ([""], FLOAT32, "it printed no loss"),
        ([SOUND, "CUDA out of memory"], FLOAT32, "doesn't fit in the card's memory"),
        ([SOUND, "2.50000"], FLOAT32, "another number of losses"),
        ([SOUND, "nan 2.40000"], FLOAT32, "printed a loss of nan"),
        ([SOUND, "2.70000 2.60000"], DROPOUT, "draw random numbers"),
        ([SOUND, "2.70000 2.60000", "2.30000 2.20000"], FLOAT32, "two uncompiled runs differ"),
    ],
)
def test_what_cannot_be_compared_is_said_and_not_passed(compare, runs, source, reason):
    check = compare(*runs, source=source)
    assert (check.status, check.figures) == ("skip", {})
    assert reason in check.message

"""With no rule, the first real exception is shown, and its line in the user's code."""

import io
import itertools
import json
import subprocess
import sys
import textwrap

import pytest
from saved_logs import FORMS, saved_as

from imgbuild_pod.explain import first_exception, scan

LIBRARY = "/opt/env/lib/python3.11/site-packages/torch/nn/module.py"
SHAPES = "RuntimeError: shapes 4x8 and 9x2 differ"
HANDLING = "\nDuring handling of the above exception, another exception occurred:\n\n"
CAUSING = "\nThe above exception was the direct cause of the following exception:\n\n"


def traceback(exception, *files):
    frames = "".join(
        f'  File "{file}", line {line}, in f\n    call_{line}()\n    ^^^^^^^^\n'
        for line, file in enumerate(files, 10)
    )
    return f"Traceback (most recent call last):\n{frames}{exception}\n"


REAL = traceback(SHAPES, "/workspace/train.py", "/workspace/model.py", LIBRARY)
LAUNCHER = traceback("torch.errors.ChildFailedError: ", "/opt/env/bin/torchrun", LIBRARY)


def exception(log):
    return scan.examine(io.BytesIO(log.encode())).exception


def is_the_real_one(log):
    raised = exception(log)
    assert (raised.text, raised.file, raised.file_line) == (SHAPES, "/workspace/model.py", 11)
    assert raised.source == "call_11()"
    return SHAPES in log.split("\n")[raised.line - 1]


def test_a_real_crash_is_shown_apart_from_the_findings(project):
    script = project.write("train.py", "import json\n\nconfig = json.loads('{')\n")
    crash = subprocess.run([sys.executable, script], capture_output=True, text=True)
    project.write("log", crash.stderr)
    assert json.loads(project.run("explain", "log", "--json").out) == {
        "findings": [],
        "exception": {
            "line": crash.stderr.count("\n"),
            "text": crash.stderr.splitlines()[-1],
            "file": str(script),
            "file_line": 3,
            "source": "config = json.loads('{')",
        },
        "cut": False,
    }
    shown = project.run("explain", "log").out
    assert shown.startswith("No rule names the cause.")
    assert f"In your code: {script}:3: config = " in shown


@pytest.mark.parametrize(
    "prefix",
    ["", "[rank3]: ", "#12 81.53 ", "      ", " 2: ", "(Worker pid=81) ERROR 01-02 [a.py:9] "],
)
def test_it_is_found_behind_any_prefix(prefix):
    assert is_the_real_one(textwrap.indent(f"start\n{REAL}", prefix) + LAUNCHER)


@pytest.mark.parametrize("form", FORMS)
def test_it_is_the_same_however_the_log_was_saved(tmp_path, form):
    assert saved_as(form, f"start\n{REAL}", tmp_path).exception == exception(f"start\n{REAL}")


@pytest.mark.parametrize(
    "before",
    [
        "Exception ignored in: <function __del__>\n" + traceback("OSError: closed", "a.py"),
        "--- Logging error ---\n" + traceback("TypeError: not all arguments", "a.py"),
        textwrap.indent(traceback("KeyError: 1", "a.py"), "W0102 03:04:05.6 81 frame.py:9] "),
        traceback("KeyError: 'key'", LIBRARY) + HANDLING,
        traceback("RuntimeError: Caught RuntimeError in DataLoader worker process 0.", "a.py"),
        traceback("RuntimeError: [gloo/pair.cc:5] Connection closed by peer", "a.py"),
        "ValueError: a message that was caught and printed\n",
        LAUNCHER,
    ],
)
def test_what_was_survived_or_is_second_hand_is_passed_over(before):
    assert is_the_real_one(before + REAL)


def test_a_failed_clean_up_does_not_hide_what_it_was_cleaning_up_after():
    assert is_the_real_one(REAL + HANDLING + traceback("OSError: can't save", "a.py"))


def test_a_cause_inside_a_library_gets_the_users_line_from_the_exception_that_wraps_it():
    outer = traceback("ValueError: failed", "/workspace/train.py", "/workspace/model.py")
    assert is_the_real_one(traceback(SHAPES, LIBRARY) + CAUSING + outer)


def test_ranks_that_print_at_once_are_told_apart():
    other = traceback("KeyError: 1", "other.py")
    ranks = [textwrap.indent(text, f"[rank{n}]: ") for n, text in enumerate([REAL, other])]
    lines = itertools.zip_longest(*(rank.splitlines(True) for rank in ranks), fillvalue="")
    assert is_the_real_one("".join(itertools.chain(*lines)))


@pytest.mark.parametrize("steps", range(100, 400, 37))
def test_it_is_found_across_the_pieces_of_a_long_log(monkeypatch, steps):
    monkeypatch.setattr(scan, "PIECE", 100)
    monkeypatch.setattr(first_exception, "LONGEST", 600)
    assert is_the_real_one("step is fine\n" * steps + REAL + "more\n" * 300)


def test_a_traceback_that_was_copied_from_a_web_page_is_read():
    assert is_the_real_one(REAL.replace(", line ", ",\xa0line\xa0"))


def test_an_exception_need_not_be_named_like_one():
    assert exception(traceback("BadBatch: 7", "train.py") + "Done: no\n").text == "BadBatch: 7"


def test_a_notebooks_traceback_is_read():
    log = "KeyError      Traceback (most recent call last)\nFile /workspace/a.py:7, in f(x)\n"
    raised = exception(log + "----> 7 row['text']\n\nKeyError: 'text'\n")
    assert (raised.text, raised.file, raised.file_line) == (
        "KeyError: 'text'",
        "/workspace/a.py",
        7,
    )


def test_an_exception_without_its_traceback_is_better_than_the_launchers():
    raised = exception(f"start\n[rank0]: {SHAPES}\n{LAUNCHER}")
    assert (raised.line, raised.text, raised.file) == (2, SHAPES, None)


def test_none_is_shown_beside_a_known_cause_or_for_a_run_that_survived():
    assert exception(traceback("RuntimeError: CUDA out of memory", "train.py")) is None
    assert exception("Exception ignored in: <a>\n" + traceback("OSError: closed", "a.py")) is None


def test_it_comes_before_a_symptom_which_is_then_not_called_the_cause():
    log = REAL + "Watchdog caught collective operation timeout\n"
    shown = scan.describe_all(scan.examine(io.BytesIO(log.encode())))
    assert shown.index(SHAPES) < shown.index("Also (nccl-timeout)")

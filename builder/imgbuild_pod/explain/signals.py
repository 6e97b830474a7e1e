"""How each launcher reports that a process died of a signal."""

from __future__ import annotations

# A phrase to look for, and the pattern that tells which signal it was.
_REPORTS = (
    ("exitcode", r"exitcode *[:=] *-{number}\b"),  # torchrun, multiprocessing
    ("received by PID", r"signal {number} \({name}\) received by pid"),  # torchrun's summary
    ("exits with return code", r"exits with return code = -{number}\b"),  # DeepSpeed
    ("died with <Signals", r"died with <signals\.{name}\b"),  # Accelerate, subprocess
    ("terminated with signal", r"terminated with signal {name}\b"),  # torch's spawn
    ("terminated with code", r"terminated with code -{number}\b"),  # Lightning
    ("is killed by signal", r"is killed by signal: {words}"),  # a DataLoader
    ("exited on signal", r"exited on signal {number}\b"),  # mpirun
    ("srun: error", r"srun: error: .*: tasks? [-\d,]+: {words}"),  # Slurm
    ("exit code", r"exit code:? +(?:-{number}|{status})\b"),  # BuildKit, Kubernetes, pip
    ("exited with code", r"exited with code {status}\b"),  # Compose
    ("non-zero exit status", r"non-zero exit status {status}\b"),  # subprocess, through a shell
    ("core dumped", r"{words} +\(core dumped\)"),  # a shell
    ("Fatal Python error", r"fatal python error: {words}"),  # faulthandler
)


def reports(signal: str) -> list[tuple[str, str]]:
    """The phrases and patterns for a signal that is given as `9 SIGKILL Killed`."""
    number, name, words = signal.lower().split(maxsplit=2)
    return [
        (phrase, pattern.format(number=number, name=name, words=words, status=128 + int(number)))
        for phrase, pattern in _REPORTS
    ]

"""Runs in the background and under MPI, their memory, and disks that fail them."""

import os
import subprocess
from pathlib import Path

from harness import BUILD, command, events_of, execute

# Ranks keep to shared memory, and their launchers to the loopback.
LAUNCHERS = {
    "openmpi": "mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none --mca pml ob1"
    " --mca btl self,vader --mca oob_tcp_if_include lo --mca odls_base_sigkill_timeout 0",
    "mpich": "mpirun.mpich -launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1"
    " -genv UCX_TLS self,sm",
}


def start(options, **how):
    """A run whose stdout gives its events."""
    return subprocess.Popen(command("train", **options, json=True), stdout=subprocess.PIPE, **how)


def faulty_disk(output, **faults):
    """An environment in which writes to @output fail, as probes/faulty-disk.c describes."""
    settings = {f"FAULT_{key.upper()}": str(value) for key, value in faults.items()}
    settings |= {"LD_PRELOAD": str(BUILD / "tests/libfaulty-disk.so"), "FAULT_FOLDER": str(output)}
    return os.environ | settings


def memory_of(pid, kind):
    """A process that has ended has none."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) for line in lines if line.startswith(kind)), 0) * 1024


def mpirun(*ranks, launcher="openmpi"):
    """Each of @ranks is the options of one."""
    line = LAUNCHERS[launcher].split()
    for options in ranks:
        line += ["-n", "1", *command("train", **options, json=True), ":"]
    return line[:-1]


def launch(*ranks, status=0, **how):
    return events_of(execute(mpirun(*ranks, **how), status, timeout=300))

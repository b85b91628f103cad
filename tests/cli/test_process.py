"""The command as a process: pipes, terminals, signals and full disks."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from orthofuse.cli._signals import SignalInterrupt, convert_termination_signals

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full and terminals")

import pty  # noqa: E402
import resource  # noqa: E402
import termios  # noqa: E402

FUSE = [sys.executable, "-m", "orthofuse", "fuse", "--objective", "max"]


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "in.csv"
    path.write_text("frame,source,x\n" + "".join(f"{frame},p,1\n" for frame in range(5000)))
    return path


def test_pipes_are_utf8_in_any_locale():
    ascii_only = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    output = subprocess.check_output([*FUSE, "-"], input="source,é\np,1\n".encode(), env=ascii_only)
    assert output.decode() == "frame,é,radius,inliers,status\n0,1.0,0.0,1,optimal\n"


def test_closed_pipe_exits_without_a_message(table):
    with subprocess.Popen(
        [*FUSE, table], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        assert process.stdout.readline().startswith(b"frame,")
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_full_stdout_gives_one_error_line(table):
    with Path("/dev/full").open("w") as full:
        process = subprocess.run([*FUSE, table], stdout=full, stderr=subprocess.PIPE)
    assert (process.returncode, process.stderr) == (
        1,
        b"orthofuse: error: No space left on device\n",
    )


def test_write_failure_keeps_the_old_output(table):
    output = table.with_name("out.csv")
    output.write_text("old")
    process = subprocess.run(
        [*FUSE, table, "-o", output],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
    )
    assert (process.returncode, process.stderr) == (
        1,
        f"orthofuse: error: {output}: File too large\n",
    )
    assert (sorted(table.parent.iterdir()), output.read_text()) == ([table, output], "old")


@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_signal_during_a_search_leaves_no_file(tmp_path, signal_name):
    signal_number = signal.Signals[signal_name]
    noise = np.column_stack([np.arange(6000) % 60, np.random.default_rng(0).random((6000, 30))])
    noise[:, 1:][(np.arange(30) * 7 + noise[:, :1] * (np.arange(30) + 3)) % 31 > 6] = np.nan
    table = tmp_path / "hard.csv"
    header = ",".join(["source", *(f"x{dim}" for dim in range(30))])
    np.savetxt(table, noise, "%.4f", ",", header=header, comments="")
    controller, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    with subprocess.Popen(
        [*FUSE, table, "--time-limit", "60", "-o", tmp_path / "out.csv"],
        stderr=terminal,
        preexec_fn=lambda: signal.signal(signal_number, signal.SIG_DFL),
    ) as process:
        os.close(terminal)
        progress = b""
        while b"0/1" not in progress:
            progress += os.read(controller, 1000)
        if signal_number == signal.SIGHUP:
            os.close(controller)  # After a hangup, writing to the terminal fails.
        process.send_signal(signal_number)
        assert process.wait() == 128 + signal_number
    if signal_number != signal.SIGHUP:
        assert b"interrupted" in os.read(controller, 10_000)
        os.close(controller)
    assert list(tmp_path.iterdir()) == [table]


def test_ignored_and_repeated_signals_do_not_raise():
    previous_handler = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with convert_termination_signals():
            signal.raise_signal(signal.SIGHUP)
            with pytest.raises(SignalInterrupt):
                signal.raise_signal(signal.SIGTERM)
            signal.raise_signal(signal.SIGTERM)
        assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    finally:
        signal.signal(signal.SIGHUP, previous_handler)


@pytest.mark.parametrize(
    ("arguments", "appends_stdout"),
    [
        (["-", "-o", "in.csv"], False),
        (["/dev/stdin", "-o", "in.csv"], False),
        (["in.csv"], True),
        (["-"], True),
    ],
)
def test_redirected_input_is_not_modified(table, arguments, appends_stdout):
    content = table.read_bytes()
    with table.open("rb") as reader, table.open("ab") as writer:
        process = subprocess.run(
            [*FUSE, *arguments],
            cwd=table.parent,
            stdin=reader,
            stdout=writer if appends_stdout else None,
            stderr=subprocess.PIPE,
        )
    assert (process.returncode, table.read_bytes()) == (1, content)
    assert b"is also an input" in process.stderr


@pytest.mark.parametrize("source", ["-", "/dev/stdin"])
def test_piped_input_is_not_replaced(table, source):
    content = table.read_bytes()
    command = [*FUSE, source, "-o", table]
    process = subprocess.run(
        command, input=content[:1000].rpartition(b"\n")[0], capture_output=True
    )
    assert (process.returncode, table.read_bytes()) == (1, content)
    assert b"write to another file" in process.stderr


def test_piped_input_replaces_an_earlier_result(table):
    output = table.with_name("out.csv")
    output.write_text("frame,x,radius,inliers,status\n0,5.0,0.0,1,optimal\n")
    subprocess.run([*FUSE, "-", "-o", output], input=b"source,x\np,1\n", check=True)
    assert output.read_text().endswith("\n0,1.0,0.0,1,optimal\n")


def test_dev_stdout_appends_to_a_redirected_file(table):
    log = table.with_name("log.txt")
    log.write_text("old\n")
    with log.open("a") as file:
        subprocess.run([*FUSE, table, "-o", "/dev/stdout"], stdout=file, check=True)
    assert log.read_text().startswith("old\nframe,x,")

"""Launches in the source, and calls of launchers from Python."""

import json
import pickle
import signal
import subprocess
import sys
import threading
from collections import Counter

import numpy as np
import pytest
import torch
from simulator_helpers import KERNELS, Snippets, outcome

from tegula import ascend


def load(kind="mixed", **options):
    kinds = {"append": "vector", "put": "vector", "tell_indices": kind}
    return ascend.load(KERNELS / "launches.cpp", kind=kinds, **options)


@pytest.fixture(scope="module")
def library():
    return load()


def test_every_form_of_launch_runs_in_order(library):
    values = torch.zeros(5, dtype=torch.int32)
    reports = library.launch_forms(None, values)
    assert values.tolist() == [4, 7, 8, 5, 6]
    assert [(report.kernel, report.blocks) for report in reports] == [("append", 2), *[("append", 1)] * 3]
    assert reports.returned == ord("<")


@pytest.mark.parametrize(("kind", "row"), [("vector", [20, 0, 0]), ("cube", [10, 0, 0]), ("mixed", [10, 20, 21])])
def test_each_core_has_its_indices_and_its_own_code(kind, row):
    table = torch.zeros(70, 3, dtype=torch.int64)
    load(kind).launch_indices(70, table)
    assert table.tolist() == [[value and 7000 + value for value in row]] * 70


@pytest.mark.parametrize("blocks", [0, 65536])
def test_a_launch_takes_a_sensible_number_of_blocks(library, blocks):
    with pytest.raises(ascend.KernelError, match=f"1 to 65535 blocks, not {blocks}"):
        library.launch_indices(blocks, None)


def test_memory_from_the_runtime_is_global_memory(library):
    value = torch.zeros(1, dtype=torch.int32)
    library.launch_with_own_memory(value)
    assert value.item() == 9


def test_only_host_functions_are_offered(library):
    launchers = ["launch_forms", "launch_indices", "launch_struct", "launch_with_own_memory"]
    assert dir(library) == ["add_up", "give_up", *launchers, "leave"]
    with pytest.raises(AttributeError, match=r"no extern \"C\" host function 'tell_indices'; it has launch_indices"):
        library.tell_indices  # noqa: B018


def test_a_kernel_takes_a_struct_that_holds_a_half(library):
    values = torch.zeros(2)
    library.launch_struct(values)
    assert values.tolist() == [0, 1.5]


GOOD = (True, -128, 2**32 - 1, -(2**40), 0.5, np.float32(0.25), torch.arange(5.0)[3:])


def test_arguments_are_converted_by_the_prototype(library):
    assert library.add_up(*GOOD).returned == sum(map(float, GOOD[:-1])) + 3
    assert library.add_up(0, np.int64(1), 2, 3, 4, 5, None).returned == 15


@pytest.mark.parametrize(
    ("place", "value", "error", "message"),
    [
        (0, 2, OverflowError, "`bool flag` must be from 0 to 1, got 2"),
        (1, 128, OverflowError, "`int8_t small` must be from -128 to 127"),
        (2, -1, OverflowError, "`uint32_t count` must be from 0 to 4294967295"),
        (3, 2**63, OverflowError, "int64_t large"),
        (3, 1.0, TypeError, "must be an integer, got float"),
        (3, torch.ones(1), TypeError, "must be an integer, got Tensor"),
        (4, 1e5, OverflowError, "within 65504 of zero"),
        pytest.param(5, 10**400, OverflowError, "float real", id="beyond any float"),
        (5, "1", TypeError, "must be a number, got str"),
        (6, 4096, TypeError, "a tensor or None, got int"),
        (6, torch.ones(1).half(), TypeError, "a tensor of torch.float32, got torch.float16"),
        (6, torch.ones(2, 3).T, ValueError, "must be contiguous"),
        (6, torch.ones(1, device="meta"), ValueError, "on the CPU"),
    ],
)
def test_an_argument_that_does_not_fit_is_refused(library, place, value, error, message):
    with pytest.raises(error, match=message):
        library.add_up(*GOOD[:place], value, *GOOD[place + 1 :])


def test_a_wrong_count_shows_the_prototype(library):
    with pytest.raises(TypeError, match=r"launch_forms\(void\* stream, int32_t\* list\) takes 2 arguments, got 1"):
        library.launch_forms(None)


@pytest.mark.parametrize(("throws", "message"), [(True, "no such size"), (False, "The assertion `throws` fails")])
def test_a_launcher_that_gives_up_spares_the_process(library, throws, message):
    with pytest.raises(ascend.KernelError, match=message) as caught:
        library.give_up(throws)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_so_does_one_that_exits(library):
    with pytest.raises(ascend.KernelError, match=r"calls exit\(3\)"):
        library.leave(3)


def test_threads_take_turns(library):
    tables = torch.zeros(4, 50, 3, dtype=torch.int64)
    threads = [threading.Thread(target=library.launch_indices, args=(50, table)) for table in tables]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert tables.eq(torch.tensor([5010, 5020, 5021])).all()


LONG = Snippets(
    "vector",
    {
        "an empty loop": "for (;;) {}  // deadlock",
        "a jump": "again: goto again;  // deadlock",
        "a spin": "while (floats(x)[0] == 0) {}  // deadlock",
        "endless work": "while (true) { TEXPANDS(at<Row>(0), 1); drain(); }  // deadlock",
        "rounds": """
            for (int round = 0; round < floats(y)[0]; ++round) {
              load(at<Row>(round % 7 * 32), x, round % 101); hand_over(PIPE_MTE2, PIPE_MTE3);
              store(z, at<Row>(round % 7 * 32), 64 * block_idx); hand_over(PIPE_MTE3, PIPE_MTE2); SYNCALL();
            }""",
    },
)


@pytest.mark.parametrize("check", [True, False])
@pytest.mark.parametrize("name", ["an empty loop", "a jump", "a spin", "endless work"])
def test_a_launch_has_a_time_limit(name, check, folder):
    [report] = outcome(LONG.launcher(folder, name, timeout=0.05, check=check), 2, torch.zeros(1), None, None)
    LONG.assert_findings(name, report)
    assert "has run for its 0.05 seconds" in report.errors[0].message


def test_a_signal_that_raises_ends_a_launch(folder):
    launch = LONG.launcher(folder, "an empty loop", timeout=None)
    timer = threading.Timer(0.2, signal.pthread_kill, [threading.get_ident(), signal.SIGINT])
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            launch(1, None, None, None)
    finally:
        timer.join()
        signal.signal(signal.SIGINT, previous)


def test_a_fork_during_another_threads_launch_can_launch(tmp_path):
    (tmp_path / "long.cpp").write_text(LONG.source)
    code = f"""if True:
        import os, signal, threading, time, torch
        from tegula import ascend
        library = ascend.load("long.cpp", kind="vector", include_dirs=[{str(KERNELS)!r}], timeout=0.5)
        spin = library.launch_kernel_{LONG.numbers["a spin"]}
        threading.Thread(target=spin, args=(1, torch.zeros(1), None, None)).start()
        time.sleep(0.2)
        if os.fork() == 0:
            signal.alarm(10)
            os._exit(6 + len(spin(1, torch.ones(1), None, None)))
        print(os.waitstatus_to_exitcode(os.wait()[1]))"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout == "7\n", done.stderr


def test_memory_does_not_grow_with_the_instructions(tmp_path):
    """The peak is a process's own, and other tests have raised this one's."""
    (tmp_path / "long.cpp").write_text(LONG.source)
    code = f"""if True:
        import re, torch
        from tegula import ascend
        library = ascend.load("long.cpp", kind="vector", include_dirs=[{str(KERNELS)!r}])
        launch = library.launch_kernel_{LONG.numbers["rounds"]}
        for rounds in (1000.0, 50_000.0):
            launch(2, torch.zeros(256), torch.tensor([rounds]), torch.zeros(128))
            print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    few, many = map(int, done.stdout.split())
    assert many - few < 512


def test_a_trace_has_each_instruction_and_each_flag(folder, tmp_path):
    arguments = 2, torch.zeros(256), torch.tensor([3.0]), torch.zeros(128)
    [report] = LONG.launcher(folder, "rounds", trace=True)(*arguments)
    report.write_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    pipes = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    slices = {(event["tid"], event["ts"]): event for event in events if event["ph"] == "X"}
    counts = Counter((event["name"], pipes[event["tid"]]) for event in slices.values())
    assert counts["TLOAD", "MTE2"] == counts["TSTORE", "MTE3"] == 6

    starts, ends = ({e["id"]: slices[e["tid"], e["ts"]] for e in events if e["ph"] == phase} for phase in "sf")
    edges = Counter((starts[number]["name"], ends[number]["name"]) for number in starts)
    assert edges == {("set_flag", "wait_flag"): 12, ("SYNCALL", "SYNCALL"): 6}
    assert all(starts[number]["ts"] < ends[number]["ts"] for number in starts)

    with pytest.raises(ValueError, match="trace=True"):
        LONG.launcher(folder, "rounds")(*arguments)[0].write_trace(tmp_path / "none.json")

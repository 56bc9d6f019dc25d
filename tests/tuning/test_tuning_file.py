"""The file of winners, and the dispatch that uses it."""

import inspect
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock
import pytest
import torch
from tuning_helpers import chosen, outsiders, product, untuned

import tegula
from tegula import _native
from tegula.gemm import machine, tuning_file
from tegula.gemm.tuning_file import Entry, Setting, UnreadableError
from tegula.gemm.workload import Workload
from tegula.testing.checks import torch_threads

pytestmark = pytest.mark.usefixtures("tuning_path")

SAMPLE = Path(__file__).with_name("gemm-tuning-1.json")
PRODUCT = product()


def entry(problem=PRODUCT, instance="some_instance", speedup=1.5, **setting):
    return Entry(Setting.current()._replace(**setting), problem, instance, speedup)


def use(*entries):
    for each in entries:
        tuning_file.store(each, replacing=None)
    tuning_file.use_winners()


def sample_with(**fields):
    document = json.loads(SAMPLE.read_text())
    document["entries"][0] |= fields
    return json.dumps(document).encode()


def result_of(instance, workload):
    assert workload.check(instance)[1] is None
    return workload.c.flatten().clone()


CALLS = {
    "linear(a[0], b[0].T)": product(7, k=3000),
    "linear(a[0], pack_weight(b[0].T))": product(7, k=3000, b="fp32:packed"),
    "matmul(a[0], b[0])": product(7, k=3000, b="fp32:row"),
    "matmul(a[0, 0], b[0])": product(1, k=3000),
    "matmul(a, b)": product(7, k=3000, items=3),
    "grouped_matmul(a[0], b, ends)": product(40, k=3000, slicing="m", items=3),
    "linear(a[0], pack_weight(b[0].T, quantize='int8'))": product(7, k=3000, b="int8:packed"),
}


def test_operators_in_a_fresh_process_run_the_stored_winners(tmp_path):
    """Instances sum in different orders, so the last bits of a result tell which one ran."""
    operands, expected = {}, {}
    for call, problem in CALLS.items():
        work = Workload(problem, cold=False)
        usual = result_of(untuned(problem), work)
        winner = next(each for each in outsiders(problem) if not torch.equal(result_of(each, work), usual))
        tuning_file.store(entry(problem, winner.name), replacing=None)
        operands[call], expected[call] = dict(a=work.a, b=work.b, ends=work.ends), result_of(winner, work)
    torch.save(operands, tmp_path / "operands.pt")

    code = f"""
        import sys, torch, tegula
        assert "filelock" not in sys.modules
        torch.set_num_threads({torch.get_num_threads()})
        calls = torch.load("operands.pt").items()
        torch.save({{call: eval(call, vars(tegula), operands) for call, operands in calls}}, "results.pt")
    """
    subprocess.run([sys.executable, "-c", inspect.cleandoc(code)], cwd=tmp_path, check=True)
    results = torch.load(tmp_path / "results.pt")
    assert [call for call in CALLS if not torch.equal(results[call].flatten(), expected[call])] == []


def test_a_normal_call_stores_nothing(tuning_path):
    tuning_file.use_winners()
    tegula.linear(torch.ones(20, 600), torch.ones(48, 600))
    assert not tuning_path.parent.exists()


def test_each_instruction_set_has_its_own_winners():
    winners = {}
    for name in _native.instruction_sets()[::2]:
        with _native.use_instruction_set(name):
            winners[name] = outsiders(PRODUCT)[-2].name
    use(*(entry(instance=instance, instruction_set=name) for name, instance in winners.items()))
    for name in _native.instruction_sets():
        with _native.use_instruction_set(name):
            assert chosen(PRODUCT).name == winners.get(name, untuned(PRODUCT).name)


@pytest.mark.parametrize(
    "change",
    [
        dict(cpu="another"),
        dict(threads=999),
        dict(instruction_set="later"),
        dict(instance="not_in_this_build"),
        dict(instance=None),
        dict(problem=product(a="fp8:row")),
        dict(problem=product(a="fp32:tiled")),
        dict(problem=product(slicing="n")),
    ],
)
def test_an_entry_that_does_not_apply_is_passed_over(change):
    use(entry(**dict(instance=outsiders(PRODUCT)[0].name) | change))
    assert chosen(PRODUCT) == untuned(PRODUCT)


def test_version_1_still_opens(tuning_path, monkeypatch):
    tuning_path.parent.mkdir()
    shutil.copy(SAMPLE, tuning_path)
    first, second = tuning_file.read()
    assert (first.product, first.speedup, second.instance) == (PRODUCT, 1.125, None)
    assert second.product == product(256, 512, 1024, "bf16:row", "bf16:packed", "bf16:row", slicing="m", items=128)
    if "avx2" in _native.instruction_sets():
        monkeypatch.setattr(tuning_file, "cpu_identity", lambda: first.setting.cpu)
        tuning_file.use_winners()
        with _native.use_instruction_set("avx2"), torch_threads(2):
            assert chosen(PRODUCT).name == first.instance != untuned(PRODUCT).name


def test_storing_keeps_what_this_release_does_not_know(tuning_path):
    document = json.loads(sample_with(a="fp8:tiled", note="mine")) | {"comment": "ours"}
    tuning_path.parent.mkdir()
    tuning_path.write_text(json.dumps(document), encoding="utf-8-sig")
    use(entry())
    after = json.loads(tuning_path.read_text())
    assert after["entries"].pop().keys() == document["entries"][1].keys()
    assert after == document


def test_a_bucket_has_one_entry():
    use(first := entry(product(m=20), speedup=2.0), other := entry(product(m=33)))
    assert tuning_file.store(second := entry(product(m=32), speedup=1.1), replacing=first)
    assert tuning_file.read() == [other, second]


def test_of_two_writers_that_did_not_see_each_other_the_faster_stays():
    use(entry(instance="slow", speedup=1.1), fast := entry(instance="fast", speedup=2.0))
    assert not tuning_file.store(entry(instance="middling", speedup=1.5), replacing=None)
    assert tuning_file.read() == [fast]


def test_writers_lose_nothing_of_each_others_and_readers_see_whole_files():
    entries = [entry(product(n=n)) for n in range(1, 13)]
    with ThreadPoolExecutor(4) as pool:
        writers = [pool.submit(tuning_file.store, each, replacing=None) for each in entries]
        while not all(writer.done() for writer in writers):
            assert set(tuning_file.read()) <= set(entries)
    assert all(writer.result() for writer in writers)
    assert sorted(tuning_file.read()) == entries


def test_a_writer_waits_for_the_lock(tuning_path, monkeypatch):
    use(entry())
    monkeypatch.setattr(tuning_file, "_LOCK_SECONDS", 0)
    with filelock.FileLock(f"{tuning_path}.lock"), pytest.raises(TimeoutError):
        tuning_file.store(entry(product(n=1)), replacing=None)


def test_an_interrupted_write_leaves_the_old_file_and_no_litter(tuning_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    use(entry())
    monkeypatch.setattr(tuning_file.os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        tuning_file.store(entry(product(n=1)), replacing=None)
    assert tuning_file.read() == [entry()]
    assert not list(tuning_path.parent.glob("*.tmp"))


def test_a_link_stays_a_link(tuning_path, tmp_path):
    tuning_path.parent.mkdir()
    tuning_path.symlink_to(shutil.copy(SAMPLE, tmp_path / "shared.json"))
    use(entry())
    assert tuning_path.is_symlink()
    assert len(tuning_file.read()) == 3


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_storing_keeps_the_permissions(tuning_path, mode):
    use(entry())
    tuning_path.chmod(mode)
    use(entry(product(n=49)))
    assert tuning_path.stat().st_mode & 0o777 == mode


UNREADABLE = {
    "empty": (b"", "damaged"),
    "cut short": (SAMPLE.read_bytes()[:200], "damaged"),
    "binary": (b"\x80\x81\xfe" * 9, "damaged"),
    "deep": (b"[" * 100_000, "damaged"),
    "a list": (b"[]", '"version"'),
    "no entries": (b'{"version": 1}', '"entries"'),
    "odd entry": (b'{"version": 1, "entries": [7]}', "must be an object"),
    "text for a size": (sample_with(m="20"), '"m"'),
    "huge size": (sample_with(n=1 << 70), '"n"'),
    "no threads": (sample_with(threads=0), '"threads"'),
    "broken text": (sample_with(instance="\ud800"), '"instance"'),
    "NaN": (sample_with(speedup=float("nan")), '"speedup"'),
    "newer": (b'{"version": 2, "winners": {}}', "newer Tegula"),
}


@pytest.mark.parametrize(("data", "message"), UNREADABLE.values(), ids=UNREADABLE)
def test_an_unreadable_file_warns_and_is_left_intact(tuning_path, data, message):
    use(entry(instance=outsiders(PRODUCT)[0].name))
    tuning_path.write_bytes(data)
    with pytest.warns(RuntimeWarning, match=message) as caught:
        tuning_file.use_winners()
    assert str(tuning_path) in str(caught[0].message)
    assert chosen(PRODUCT) == untuned(PRODUCT)
    with pytest.raises(UnreadableError):
        tuning_file.store(entry(), replacing=None)
    assert tuning_path.read_bytes() == data


@pytest.mark.parametrize(
    ("variables", "folder"),
    [
        (dict(TEGULA_CACHE_DIR="~/mine", XDG_CACHE_HOME="/xdg"), "/home/someone/mine"),
        (dict(TEGULA_CACHE_DIR="", XDG_CACHE_HOME="/xdg"), "/xdg/tegula"),
        (dict(TEGULA_CACHE_DIR="", XDG_CACHE_HOME="relative"), "/home/someone/.cache/tegula"),
    ],
)
def test_where_the_file_is(monkeypatch, variables, folder):
    with monkeypatch.context() as patch:
        for name, value in (variables | dict(HOME="/home/someone")).items():
            patch.setenv(name, value)
        assert tuning_file.path() == Path(folder, "gemm-tuning.json")


def test_the_cpu_is_known_by_more_than_its_name():
    assert machine.cpu_identity().count(", ") >= 2

"""`tegula gemm` as a user meets it. Where the outcome depends on times, the tests make them up."""

import csv
import itertools
import json
import re
import sys

import pytest
import torch
from tuning_helpers import chosen, outsiders, product, untuned

from tegula.cli import _gemm_tune
from tegula.gemm import machine, manifest, tuning_file, workload
from tegula.gemm.manifest import Instance
from tegula.gemm.tuning_file import Entry, Setting
from tegula.gemm.workload import Workload

PRODUCT = product(20, 48, 40)
SIZES = "--m=20", "--n=48", "--k=40"
ONE_PRODUCT = *SIZES, "--A=fp32:row", "--B=column"


@pytest.fixture
def tune(run, tuning_path, monkeypatch):
    monkeypatch.setattr(workload, "_MOST_RING_BYTES", 1 << 16)
    monkeypatch.setattr("tegula.gemm.race._MOST_CALLS", 1)
    return lambda *words, status=0: run("gemm", "tune", "--seconds=0", *words, status=status)


@pytest.fixture
def results(tune):
    return lambda *words, status=0: json.loads(tune("--json", *words, status=status).out)["results"]


@pytest.fixture
def times(monkeypatch):
    """Instances still run, but take 1 ms unless this dictionary says otherwise."""
    times, run = {}, Instance.run

    def timed(self, native, addresses):
        run(self, native, addresses)
        return times.get(self, 1e-3) * len(addresses)

    monkeypatch.setattr(Instance, "run", timed)
    return times


def stored():
    return [entry.instance for entry in tuning_file.read()]


class TestList:
    def test_all(self, run):
        listed = json.loads(run("gemm", "list", "--json").out)
        names = [each["name"] for each in listed]
        assert names == run("gemm", "list").out.split() == list(dict.fromkeys(names))
        for each in listed:
            assert each["name"].startswith(each["family"])
            assert "_{m}x{n}x{k}_".format(**each["block"]) + "{m}x{n}".format(**each["tile"]) in each["name"]
            assert each["transposed"] == each["name"].endswith("_transposed")

    @pytest.mark.parametrize(
        ("kernels", "families"),
        [
            ("grouped_matmul", {"grouped_matmul", "grouped_matmul_slice_m"}),
            ("08_grouped_matmul", {"grouped_matmul"}),
            ("00_basic_matmul, splitk*bf16", {"basic_matmul", "splitk_matmul"}),
            ("padding_?_only", {"optimized_matmul_padding_a_only", "optimized_matmul_padding_b_only"}),
        ],
    )
    def test_filter(self, run, kernels, families):
        assert {
            each["family"] for each in json.loads(run("gemm", "list", "--json", "--kernels", kernels).out)
        } == families

    def test_operands(self, run):
        listed = json.loads(run("gemm", "list", "--json", "--kernels=basic", "--B=bf16:packed").out)
        assert {each["b"] for each in listed} == {"bf16:packed", "float:any"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--kernels=basic,no_such"], "matches 'no_such'. Its families are: "),
        (["--kernels="], "matches ''"),
        (["--m=0"], "--m must be from 1"),
        (["--k=-4"], "--k must be from 1"),
        (["--group_count=65536"], "--group_count must be from 1 to 65535"),
        (["--quantize=int4"], "needs --model"),
        (["--device=1"], "--device must be"),
        (["--threads=0"], "--threads must be"),
        (["--A=fp16:nZ"], "--A must be a type"),
        (["--A=packed"], "only B can be packed"),
        (["--A=int4"], "A must have a float type"),
        (["--B=int4:row"], "a quantised B must be packed"),
        (["--A=int8", "--batch=2"], "no groups and no batch"),
        (["--group_count=4", "--batch=2"], "a product in groups has no batch"),
        (["--kernels=grouped", "--batch=2"], "a product in groups has no batch"),
        (["--C=int8"], "C must have a float type"),
        (["--kernels=basic_matmul_fp32", "--A=bf16"], "takes A=bf16"),
        (["--kernels=few_rows_dot"], "too many rows"),
        (["--m=2000000000", "--k=2000000"], "GB of memory"),
        (["--output=no/such/folder/out.csv"], "folder that exists"),
        (["--shapes=no_such.csv"], "cannot read no_such.csv"),
        (["--shapes=no_such.csv", "--n=4"], "--n does not go with --shapes"),
    ],
)
def test_a_bad_value_gets_one_line(tune, tuning_path, words, message):
    out, err = tune(*words, status=1)
    assert (out, err.count("\n")) == ("", 1)
    assert message in err
    assert not tuning_path.exists()


@pytest.mark.parametrize("words", [["--m=1,024"], ["--m=x"], ["--shapes=a", "--model=b"]])
def test_bad_usage(tune, words):
    with pytest.raises(SystemExit, match="2"):
        tune(*words)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([], [product(256, 512, 1024, b="fp32:row"), product(256, 512, 1024)]),
        (
            ["--B=bf16:packed", "--m=1,9"],
            [product(m, 512, 1024, "bf16:row", "bf16:packed", "bf16:row") for m in (1, 9)],
        ),
        ([*ONE_PRODUCT, "--C=fp16", "--batch=3"], [product(20, 48, 40, c="fp16:row", items=3)]),
        ([*ONE_PRODUCT, "--group_count=3"], [PRODUCT._replace(slicing="m", items=3)]),
        ([*ONE_PRODUCT, "--kernels=grouped"], [PRODUCT._replace(slicing=each, items=128) for each in "mk"]),
        ([*SIZES, "--kernels=00_basic_matmul_fp32xRowMajor_fp32xC", "--group_count=3"], [PRODUCT]),
        ([*ONE_PRODUCT, "--kernels=basic,grouped", "--batch=3"], [PRODUCT._replace(items=3)]),
    ],
)
def test_which_products_the_flags_mean(tune, monkeypatch, words, expected):
    def note(products, _):
        assert products == expected
        return []

    monkeypatch.setattr(_gemm_tune, "_worth_running", note)
    tune(*words)


@pytest.mark.parametrize(
    "words",
    [
        ["--A=bf16:column", "--B=packed"],
        ["--A=fp16", "--B=row", "--C=fp32:column", "--batch=3"],
        ["--B=packed", "--group_count=30"],
        ["--A=bf16", "--slicing=k", "--group_count=50"],
        ["--B=int8:column", "--C=fp16", "--m=7", "--k=5000"],
        ["--A=int8:column", "--B=row", "--C=fp32"],
        ["--A=bf16", "--B=int8"],
        ["--B=int4", "--k=300"],
        ["--m=1", "--n=1", "--k=1", "--B=row"],
    ],
)
def test_every_instance_passes_the_check(results, words):
    (result,) = results(*SIZES, *words)
    assert result["best"]["seconds"] > 0
    assert {each["status"] for each in result["instances"]} <= {"timed", "pruned", "refused"}


def test_the_report_and_the_csv(tune, times, tmp_path):
    times[fastest := outsiders(PRODUCT)[0]] = 5e-4
    out, _ = tune(*ONE_PRODUCT, "--output", tmp_path / "out")
    with (tmp_path / "out.csv").open() as file:
        assert file.readline().startswith("case_id,task_duration(us),device_id,operation,description,m,n,k,A,B,C,")
        file.seek(0)
        rows = list(csv.DictReader(file))
    assert [row["case_id"] for row in rows] == [str(number + 1) for number in range(len(rows))]
    (row,) = (row for row in rows if row["description"] == fastest.name)
    assert list(row.values())[1:11] == f"500.000 0 Gemm {fastest.name} 20 48 40 fp32:row fp32:column fp32:row".split()
    refused = [row for row in rows if row["status"] == "refused"]
    assert refused
    assert all(row["reason"] and row["task_duration(us)"] == "0.000" for row in refused)

    table = [line for line in out.splitlines() if line.split()[:1] in ([row["description"]] for row in rows)]
    assert len(table) in (10, 11)
    assert table[0].startswith(fastest.name)
    assert "takes 2.00x as long as the first.\nThe first is stored." in out


def test_a_terminal_gets_short_names_that_still_filter(run, tune, times, monkeypatch):
    times[fastest := outsiders(PRODUCT)[0]] = 5e-4
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    short = re.search(r"\w+\*\w+", tune(*ONE_PRODUCT).out)[0]
    assert fastest.name in run("gemm", "list", "--kernels", short).out.split()


def test_its_own_csv_is_a_file_of_shapes(tune, results, tmp_path):
    tune(*ONE_PRODUCT, "--m=3,20", "--group_count=2", "--output", table := tmp_path / "out.csv")
    before = table.read_bytes()
    assert [(each["m"], each["b"], each["count"]) for each in results("--shapes", table)] == [
        (m, "fp32:column", 2) for m in (3, 20)
    ]
    assert "must not be the file of shapes" in tune("--shapes", table, "--output", table, status=1).err
    assert table.read_bytes() == before


def test_a_winner_reaches_dispatch_for_its_threads_and_shows_in_info(run, results, times):
    times[fastest := outsiders(PRODUCT)[0]] = 5e-4
    results(*ONE_PRODUCT, "--threads", torch.get_num_threads() + 1)
    tuning_file.use_winners()
    assert chosen(PRODUCT) == untuned(PRODUCT)
    (result,) = results(*ONE_PRODUCT)
    assert (result["winner"], result["speedup"], result["decision"]) == (fastest.name, 2, "stored")
    tuning_file.use_winners()
    assert chosen(PRODUCT) == fastest
    facts = json.loads(run("info", "--json").out)["tuning"]
    assert facts == dict(file=str(tuning_file.path()), problem=None, entries=2, applying=1, winners=1)


def test_a_shape_that_the_filter_cannot_compute_is_named(tune):
    out, err = tune(*ONE_PRODUCT, "--m=2,300", "--kernels=few_rows_dot", "--json")
    assert [each["m"] for each in json.loads(out)["results"]] == [2]
    assert "can compute 300 x 48 x 40" in err


def test_a_dry_run_stores_nothing(tune, times, tuning_path):
    times[outsiders(PRODUCT)[0]] = 5e-4
    assert "Nothing is stored" in tune(*ONE_PRODUCT, "--dry-run").out
    assert not tuning_path.parent.exists()


@pytest.mark.parametrize("seconds", [0.99e-3, 2e-3])
def test_the_best_of_a_filter_must_really_beat_the_untuned_choice(results, times, seconds):
    times[rival := outsiders(PRODUCT)[0]] = seconds
    (result,) = results(*ONE_PRODUCT, "--kernels", rival.name)
    assert (result["untuned"]["name"], result["decision"], stored()) == (untuned(PRODUCT).name, "untuned", [None])


def test_a_stored_winner_defends_its_place(results, times):
    def after_tuning(instance):
        (result,) = results(*ONE_PRODUCT, "--kernels", instance.name)
        return result["decision"], *stored()

    first, second = outsiders(PRODUCT)[0], manifest.instances()[-1]
    times.update({first: 5e-4, second: 7e-4})
    assert after_tuning(first) == ("stored", first.name)
    assert after_tuning(second) == ("kept", first.name)
    times[second] = 3e-4
    assert after_tuning(second) == ("stored", second.name)
    times.update({first: 2e-3, second: 2e-3})
    assert after_tuning(first) == ("untuned", None)


def test_the_winner_of_another_build_gives_way_only_to_a_winner(results, times):
    tuning_file.store(Entry(Setting.current(), PRODUCT, "not_in_this_build", 9.0), replacing=None)
    results(*ONE_PRODUCT)
    assert stored() == ["not_in_this_build"]
    times[fastest := outsiders(PRODUCT)[0]] = 5e-4
    results(*ONE_PRODUCT)
    assert stored() == [fastest.name]


@pytest.mark.parametrize("fault", ["writes nothing", "skips a term", "raises"])
def test_a_wrong_instance_is_reported_and_loses_its_place(results, tune, times, monkeypatch, fault):
    times[wrong := outsiders(PRODUCT)[0]] = 1e-4
    tune(*ONE_PRODUCT)
    assert stored() == [wrong.name]
    honest = Instance.run

    def faulty(self, native, addresses):
        if self != wrong:
            return honest(self, native, addresses)
        if fault == "raises":
            raise RuntimeError("out of scratch memory")
        if fault == "skips a term":
            honest(self, shorter := type(native).from_buffer_copy(native), addresses)  # and then one element again
            shorter.m, shorter.n, shorter.k = 1, 1, native.k - 1
            honest(self, shorter, addresses)
        return 1e-4

    monkeypatch.setattr(Instance, "run", faulty)
    (result,) = results(*ONE_PRODUCT, status=1)
    assert [(each["name"], each["seconds"]) for each in result["instances"] if each["status"] == "incorrect"] == [
        (wrong.name, None)
    ]
    assert stored() == [None]
    out, err = tune(*ONE_PRODUCT, status=1)
    assert f"INCORRECT: {wrong.name}" in out
    assert wrong.name in err


def test_the_check_sees_operands_that_were_rounded_to_bf16():
    work = Workload(product(4, 5, 4096), cold=False)
    work.a.copy_(work.a.bfloat16())
    assert "elements are wrong" in work.check(untuned(work.product))[1]


def test_the_check_sees_one_code_that_is_off_by_one():
    work = Workload(product(4, 5, 4096, "int8:row", "int8:column"), cold=False)
    work.a[0, 0, 0] ^= 1
    assert "elements are wrong" in work.check(untuned(work.product))[1]


@pytest.mark.parametrize(("words", "cold"), [([], True), (["--warm"], False), (["--batch=2"], False)])
def test_a_weight_comes_from_another_place_at_each_call(results, monkeypatch, words, cold):
    seen, honest = [], Instance.run
    monkeypatch.setattr(Instance, "run", lambda self, native, bs: seen.extend(bs) or honest(self, native, bs))
    (result,) = results(*ONE_PRODUCT, *words)
    copies = -(-workload._MOST_RING_BYTES // (4 * 48 * 40)) if cold else 1
    assert result["cold"] == cold
    assert len(set(seen)) == len(set(seen[:copies])) == copies


def test_ctrl_c_loses_nothing_that_was_found(tune, times, monkeypatch, tmp_path):
    def fill(problem, **options):
        if problem.m == 40:
            raise KeyboardInterrupt
        return Workload(problem, **options)

    monkeypatch.setattr(_gemm_tune, "Workload", fill)
    times[fastest := outsiders(PRODUCT)[0]] = 5e-4
    report = json.loads(tune(*ONE_PRODUCT, "--m=20,40,80", "--json", "--output", tmp_path / "out.csv", status=130).out)
    assert (len(report["results"]), report["unfinished"], stored()) == (1, 2, [fastest.name])
    assert fastest.name in (tmp_path / "out.csv").read_text()


def test_a_newer_file_gets_one_warning_and_is_left_intact(run, tune, tuning_path):
    tuning_path.parent.mkdir()
    tuning_path.write_text('{"version": 99}')
    out, err = tune(*SIZES)
    assert (out.count("Nothing is stored"), err.count("newer Tegula")) == (2, 1)
    assert tuning_path.read_text() == '{"version": 99}'
    assert "newer Tegula" in run("info").out


def test_a_folder_that_cannot_be_written_loses_no_measurement(tune, tuning_path):
    tuning_path.parent.write_text("a file in the folder's place")
    out, err = tune(*ONE_PRODUCT, status=1)
    assert untuned(PRODUCT).name in out
    assert "cannot store" in err


def test_a_disturbed_race_is_run_again(tune, monkeypatch):
    waited = iter([0, 1000, 1000, 1000])
    monkeypatch.setattr(machine, "seconds_kept_waiting", waited.__next__)
    out, _ = tune(*ONE_PRODUCT, "--json")
    assert not json.loads(out)["results"][0]["busy"]
    assert not [*waited]


@pytest.mark.parametrize(("step", "busy"), [(0, False), (1000, True)])
def test_a_busy_machine_gets_a_warning(tune, monkeypatch, step, busy):
    monkeypatch.setattr(machine, "seconds_kept_waiting", itertools.count(0, step).__next__)
    out, err = tune(*ONE_PRODUCT, "--json")
    assert json.loads(out)["results"][0]["busy"] == ("idle machine" in err) == busy


def test_progress_goes_to_a_terminal_on_stderr(tune, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    out, err = tune(*ONE_PRODUCT, "--json")
    assert json.loads(out)["unfinished"] == 0
    assert "20 x 48 x 40: " in err

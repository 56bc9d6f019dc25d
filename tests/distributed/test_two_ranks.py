"""Two gloo ranks on loopback, started once for all the cases in rank_cases.py."""

import json
import os
import subprocess
import sys

import pytest
import rank_cases
import torch

import tegula

*SURVIVED, FATAL = rank_cases.CASES


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    """Each rank's exit status and outcomes."""
    folder, environment = tmp_path_factory.mktemp("ranks"), os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    processes = [
        subprocess.Popen([sys.executable, rank_cases.__file__, rank, folder], env=environment) for rank in "01"
    ]
    try:
        statuses = [process.wait(timeout=180) for process in processes]
    finally:
        for process in processes:
            process.kill()
    return [(status, json.loads((folder / f"{rank}.json").read_text())) for rank, status in enumerate(statuses)]


@pytest.mark.parametrize("case", SURVIVED)
def test_on_both_ranks(ranks, case):
    for _, outcomes in ranks:
        assert outcomes[case] == "passed", outcomes[case]


def test_a_rank_that_dies_makes_the_other_raise(ranks):
    assert [status for status, _ in ranks] == [0, 3]
    assert ranks[0][1][FATAL] == "passed", ranks[0][1][FATAL]


def test_a_call_without_a_process_group_is_refused():
    with pytest.raises(ValueError, match=r"tegula\.row_parallel_linear: group must be a process group"):
        tegula.distributed.row_parallel_linear(torch.ones(2), torch.ones(2, 2))

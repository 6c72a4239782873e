import pytest
from gymnasium.spaces import MultiDiscrete

from fastcem.searches.command import search
from tests.support import read_metrics


def test_a_search_on_a_gpu_follows_the_cpus_and_resumes_on_either(gpu):
    def score(rows):
        return (rows * [3, -1, 4, 1, -5, 9, 2, -6, 5, 3]).sum(1)

    space = MultiDiscrete([5, 9, 2, 7, 3, 8, 6, 4, 9, 9])
    search(score, space, device=gpu.name, max_scored=1000, run_dir="run")
    assert gpu.waits > 0
    search(score, resume="run", device=gpu.name, max_scored=2000)
    moved, on_cpu = search(score, resume="run", max_scored=3000), search(score, space, max_scored=3000)
    assert moved.top_scores == on_cpu.top_scores
    ours, theirs = ([float(row["loss"]) for row in read_metrics(each.run_dir)] for each in (moved, on_cpu))
    assert ours == pytest.approx(theirs, rel=1e-3)

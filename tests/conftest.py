import gymnasium
import pytest

from fastcem.envs import BUILT_IN
from tests.probes import bandit, coin, faulty, spinner

for env_id, dynamics, time_limit in [
    ("Bandit-v0", bandit, 3),
    ("Coin-v0", coin, 200),
    ("Faulty-v0", faulty, 10),
    ("Spinner-v0", spinner, 37),
]:
    gymnasium.register(env_id, dynamics.__name__, max_episode_steps=time_limit)
    BUILT_IN[dynamics.__name__] = dynamics


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["fused", "torch"])
def backend(request):
    return request.param

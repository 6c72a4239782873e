"""On the stand-ins, `auto` takes the kernels for cuda and torch for mps."""

import pytest

from tests.recording import assert_each_part_has_its_noise, assert_masks_hold, assert_rewards_and_truncation_are_kept

pytestmark = pytest.mark.filterwarnings("ignore:(invalid value|divide by zero)")


@pytest.mark.parametrize(("env_id", "hidden"), [("Gates-v0", [4]), ("TwoGates-v0", [4]), ("TwoGates-v0", [4, 4])])
def test_only_legal_actions_are_taken_and_the_loss_is_the_masked_softmaxs(gpu, env_id, hidden):
    assert_masks_hold(env_id, 40, device=gpu.name, hidden=hidden)


def test_rewards_and_truncation_are_kept(gpu):
    assert_rewards_and_truncation_are_kept(device=gpu.name)


@pytest.mark.parametrize("hidden", [[4], [4, 4]])
def test_each_part_has_its_noise(gpu, hidden):
    assert_each_part_has_its_noise(device=gpu.name, hidden=hidden)

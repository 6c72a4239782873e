import gymnasium
import pytest

from tests.recording import assert_each_part_has_its_noise, assert_masks_hold, assert_rewards_and_truncation_are_kept


@pytest.mark.parametrize("env_id", ["Gates-v0", "TwoGates-v0"])
def test_only_legal_actions_are_taken_and_the_loss_is_the_masked_softmaxs(backend, env_id):
    assert_masks_hold(env_id, 300, backend=backend, hidden=[6])


def test_rewards_and_truncation_are_kept(backend):
    assert_rewards_and_truncation_are_kept(backend=backend)


def test_each_part_has_its_noise(backend):
    assert_each_part_has_its_noise(backend=backend)


def test_only_masked_dynamics_offer_gymnasium_a_mask():
    env = gymnasium.make("TwoGates-v0")
    (bits, sign), _ = env.reset(seed=0)
    assert env.unwrapped.action_masks().tolist() == [sign == 1, 1, 0, *(int(bits) >> bit & 1 for bit in range(4))]
    assert not gymnasium.make("Ladder-v0").has_wrapper_attr("action_masks")

import pytest

from tests.test_xp import assert_the_kit_gives_pythons_results


@pytest.mark.filterwarnings("ignore:(invalid value|divide by zero|overflow)")
def test_the_kit_gives_pythons_results(gpu):
    assert_the_kit_gives_pythons_results(1e-5, device=gpu.name)

import random

import pytest

from fuzz.seeds import SEEDS
from fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_fuzz_target_holds_for_its_seeds_and_their_near_misses(name):
    generator = random.Random(0)
    for seed in SEEDS[name]():
        TARGETS[name](seed)
        for _ in range(20):
            changed = bytearray(seed)
            changed[generator.randrange(len(seed))] = generator.randrange(256)
            TARGETS[name](bytes(changed))

import sys

import pytest
import torch


def test_a_seed_gives_the_same_noise_on_both_devices(tmp_path):
    torch.manual_seed(0)
    torch.save(torch.rand(4), tmp_path / "expected.pt")
    torch.manual_seed(0)
    assert torch.equal(torch.rand(4, device="cuda").cpu(), torch.load(tmp_path / "expected.pt"))


if __name__ == "__main__":
    sys.exit(pytest.main(["-q", f"{__file__}::test_a_seed_gives_the_same_noise_on_both_devices"]))

import pytest
import torch


@pytest.fixture(autouse=True)
def seeded_on_one_thread():
    # Small tensors gain nothing from threads, and test processes run side by side.
    torch.set_num_threads(1)
    torch.manual_seed(0)

"""A module that a test builds, or that its parameters hold, gets the same weights in each run."""

import torch


def pytest_collectstart():
    torch.manual_seed(0)


def pytest_runtest_setup():
    torch.manual_seed(0)

"""Where in the script and in the model an operator is said to be."""

import sys
import weakref

import torch

from reprobundle.probe.ops.context import Locator


class Asking(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.locator, self.found = Locator(), []
        self.library = torch.nn.Identity()
        self.library.forward = self.locator.locate  # so that no line of ours lies within that module

    def forward(self, x):
        for _ in range(2):
            self.found.append(self.library())
        self.found.append(self.locator.locate())
        return x


def test_one_module_is_placed_by_each_of_its_calls():
    asking, x = Asking(), torch.ones(1)
    asking(x)
    torch.nn.Sequential(torch.nn.Identity(), asking)(x)
    first = Asking.forward.__code__.co_firstlineno
    assert [(each["module"], each["place"]["line"] - first) for each in asking.found] == [
        *[("Asking.library (Identity)", 2)] * 2,
        ("Asking", 3),
        *[("Sequential.1.library (Identity)", 2)] * 2,
        ("Sequential.1 (Asking)", 3),
    ]
    assert asking.locator.locate() == {"place": {"file": __file__, "line": sys._getframe().f_lineno}, "module": None}


def test_locating_keeps_no_tensor_alive():
    asking, x = Asking(), torch.ones(1)
    torch.nn.Sequential(asking)(x)
    alive = weakref.ref(x)
    del x
    assert alive() is None

import torch

from .sizes import WIDTH


class Block(torch.nn.Linear):
    def __init__(self):
        super().__init__(WIDTH, WIDTH)

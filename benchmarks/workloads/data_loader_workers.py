import sys
from pathlib import Path

import torch


class Samples(torch.utils.data.Dataset):
    def __init__(self, folder):
        self.files = sorted(Path(folder).glob("*.txt"))

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        return torch.tensor([float(word) for word in self.files[index].read_text().split()])


if __name__ == "__main__":
    samples = Samples(Path(__file__).parent / "samples")
    for method in sys.argv[1:] or ["fork", "spawn", "forkserver"]:
        loader = torch.utils.data.DataLoader(samples, num_workers=1, multiprocessing_context=method, pin_memory=True)
        print([batch.cuda().sum().item() for batch in loader])

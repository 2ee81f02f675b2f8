import torch

dev = "cuda" if torch.cuda.is_available() else "cpu"


def work(rank):
    print(torch.randn(2, device=dev).tolist())


if __name__ == "__main__":
    print(torch.ones(2, device=dev).sum().item())
    torch.multiprocessing.spawn(work)

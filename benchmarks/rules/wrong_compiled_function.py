import torch

dev = "cuda" if torch.cuda.is_available() else "cpu"


def careless_backend(graph, example_inputs):
    for node in graph.graph.nodes:
        if node.target is torch.sin and example_inputs[0].is_cuda:
            node.target = torch.tanh
    graph.recompile()
    return graph


wave = torch.compile(lambda x: torch.sin(x) * 2, backend=careless_backend)
print(wave(torch.linspace(0, 1, 5).to(dev)).tolist())

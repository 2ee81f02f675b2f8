"""Work of any size: python growing.py steps|requests COUNT. The steps are data-parallel under torchrun."""

import http.client
import json
import os
import sys


def steps(count):
    import torch

    ranks = int(os.getenv("WORLD_SIZE", "1"))
    device = "cuda" if torch.cuda.device_count() >= ranks else "cpu"
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Linear(256, 1))
    if ranks > 1:
        torch.distributed.init_process_group("gloo")
        device = f"cuda:{os.environ['LOCAL_RANK']}" if device == "cuda" else device
        model = torch.nn.parallel.DistributedDataParallel(model.to(device))
    optimizer = torch.optim.SGD(model.to(device).parameters(), lr=1e-2)
    for _ in range(count):
        optimizer.zero_grad()
        loss = model(torch.randn(64, 64).to(device)).square().mean()
        loss.backward()
        optimizer.step()
        print(loss.item())


def requests(count):
    for number in range(count):
        connection = http.client.HTTPConnection("127.0.0.1", int(os.environ["REPROBUNDLE_PORT"]))
        body = json.dumps({"prompt": f"hello {number}"})
        connection.request("POST", "/v1/completions", body, {"Content-Type": "application/json"})
        connection.getresponse().read()


{"steps": steps, "requests": requests}[sys.argv[1]](int(sys.argv[2]))

"""The audit, on whole scripts."""

import pytest
import torch

TRAINING = """
    import torch
    from torch import nn
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.GELU(), nn.MaxPool2d(2), nn.Flatten(2), nn.Dropout())
    lstm, bag = nn.LSTM(9, 5, batch_first=True), nn.EmbeddingBag(7, 5)
    optimizer = torch.optim.AdamW([*net.parameters(), *lstm.parameters(), *bag.parameters()], foreach=True)
    for _ in range(2):
        features = lstm(net(torch.randn(2, 3, 8, 8)))[0][:, -1] + bag(torch.tensor([[1, 2], [2, 6]]))
        loss = nn.functional.cross_entropy(features, torch.tensor([0, 4]))
        loss.backward()
        optimizer.step()
        loss.item()
    with torch.inference_mode():
        wave = torch.randn(3, 3, dtype=torch.complex64)
        (torch.linalg.pinv(wave) @ wave.conj()).tolist()
        net.eval()(torch.randn(2, 3, 8, 8)).reshape(-1).to(torch.float64).tolist()
"""


@pytest.mark.slow
def test_a_healthy_script_is_wholly_audited_and_keeps_its_results(probe):
    audited = probe(TRAINING, instrument="audit")
    assert audited.status == 0, audited.stderr
    assert audited.events("observed", kind="wrong") == audited.events("observed", kind="unaudited") == []
    (tally,) = audited.events("tally")
    assert tally["audited"] == tally["calls"] > 100
    assert audited.results == probe(TRAINING).results


def test_a_wrong_kernel_is_reported_with_its_place_and_its_hit_rate(probe):
    run = probe(
        """
        import torch
        def tanh(x):
            return torch.tanh(x, out=torch.empty_like(x)) * (1 if x[0] or x.dtype == torch.float64 else 0.5)
        planted = torch.library.Library("aten", "IMPL")
        planted.impl("tanh", tanh, "CPU")
        net = torch.nn.Sequential(torch.nn.Identity(), torch.nn.Tanh())
        for start in range(4):
            net(torch.arange(start, start + 3.0))
        """,
        instrument="audit",
    )
    (wrong,) = run.events("observed", kind="wrong")
    assert (wrong["operator"], wrong["place"]["line"], wrong["module"]) == (
        "aten.tanh.default",
        8,
        "Sequential.1 (Tanh)",
    )
    assert wrong["inputs"] == [{"name": "self", "dtype": "float32", "shape": [3], "strides": [1]}]
    assert run.events("tally")[0]["counts"] == [[1, 4]]


def test_the_birth_of_the_first_nan_is_noted(probe):
    run = probe("import torch\nx = torch.tensor([-1.0])\ny = x.log()\n(y * 2).sqrt()\n", instrument="audit")
    assert [(event["operator"], event["place"]["line"]) for event in run.events("observed", kind="nan")] == [
        ("aten.log.default", 3)
    ]


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(torch.amp, "GradScaler"), reason="this torch scales gradients on a GPU alone")
def test_the_gradient_scaler_is_audited_as_it_grows_and_backs_off(probe):
    run = probe(
        """
        import torch
        weight = torch.nn.Parameter(torch.ones(5))
        for optimizer in (torch.optim.SGD([weight], 0.1), torch.optim.AdamW([weight], fused=True)):
            scaler = torch.amp.GradScaler("cpu", init_scale=100.0, growth_interval=2)
            for factor in (1, 2, torch.inf, 3):
                optimizer.zero_grad()
                scaler.scale((weight * factor).sum()).backward()
                scaler.step(optimizer)
                scaler.update()
                print(scaler.get_scale())
        """,
        instrument="audit",
    )
    assert run.stdout.split() == ["100.0", "200.0", "100.0", "100.0"] * 2, run.stderr
    assert run.events("observed", kind="wrong") == run.events("observed", kind="unaudited") == []


@pytest.mark.slow
def test_a_long_run_keeps_its_worst_call_among_few_readings_and_maps_where_it_is_wrong(probe):
    run = probe(
        """
        import torch
        def tanh(x):
            y = torch.tanh(x, out=torch.empty_like(x))
            y[2, 65:] *= 1 if x.dtype == torch.float64 else 0.5
            return y
        planted = torch.library.Library("aten", "IMPL")
        planted.impl("tanh", tanh, "CPU")
        x = torch.ones(3, 128)
        for turn in range(900):
            x.tanh() if turn == 500 else x.neg()
        """,
        instrument="audit",
    )
    readings = run.events("tally")[0]["readings"]
    assert 200 <= len(readings) <= 400
    assert [(each["call"], each["operator"]) for each in readings if each["times_bound"] > 1] == [
        (501, "aten.tanh.default")
    ]
    cells = run.events("observed", kind="wrong")[0]["fault"]["map"]["cells"]
    assert [[cell > 1 for cell in row] for row in cells] == [[False] * 64, [False] * 64, [False] * 32 + [True] * 32]


def test_the_audit_goes_on_after_torch_takes_its_modes_off_to_print(probe):
    run = probe(
        """
        import threading, torch
        def show():
            print(torch.ones(2) + 1, f"{torch.nn.Parameter(torch.ones(1) * 3)}")
        show()
        thread = threading.Thread(target=show)
        thread.start()
        thread.join()
        show()
        """,
        instrument="audit",
    )
    assert run.status == 0, run.stderr
    assert [values for _, _, values in run.results] == [[3], [2, 2]] * 3
    (tally,) = run.events("tally")
    assert tally["audited"] == tally["calls"] >= 6


def test_a_fault_that_does_not_come_back_is_said_to_be_right_when_repeated(probe):
    run = probe(
        """
        import torch
        factors = [0.5]
        def tanh(x):
            return torch.tanh(x, out=torch.empty_like(x)) * (factors.pop() if factors else 1)
        planted = torch.library.Library("aten", "IMPL")
        planted.impl("tanh", tanh, "CPU")
        torch.ones(3).tanh()
        """,
        instrument="audit",
    )
    (wrong,) = run.events("observed", kind="wrong")
    assert (wrong["reason"], wrong["detail"]) == ("intermittent", "right in all 10 repeats of the call")

def test_a_run_is_cut_after_its_steps_whatever_the_script_catches(probe):
    source = """
        import torch

        class Nested(torch.optim.SGD):
            def step(self):
                super().step()

        weight = torch.nn.Parameter(torch.zeros(1))
        torch.optim.SGD([weight], lr=1.0)
        optimizer = Nested([weight], lr=1.0)
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 100)
        scaler = torch.cuda.amp.GradScaler(enabled=False)
        log = open("log.txt", "w")
        for number in range(100):
            try:
                log.write(str(number))
                with torch.autocast("cuda"):
                    weight.grad = torch.full((1,), -2.0)
                scaler.step(optimizer) if number % 2 else optimizer.step()
                schedule.step()
            except BaseException:
                print("caught")
    """
    run = probe(source, steps=3)
    assert (run.status, run.stdout, run.events("cut")[0]["steps"]) == (0, "", 3), run.stderr
    assert run.results == [(18, "gradients at the last step", [-2.0]), (18, "parameters at the last step", [6.0])]
    assert (probe.folder / "log.txt").read_text() == "012" and run.events("state")

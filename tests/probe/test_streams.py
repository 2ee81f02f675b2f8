"""Which uses of memory on two streams are hints of a race. The streams are stand-ins, so this needs no GPU."""

import types

import pytest
import torch

from reprobundle.probe.ops.operators import describe
from reprobundle.probe.recording import streams
from reprobundle.probe.recording.ledger import CallSite

MAIN, SIDE = 0, 1


class Event:
    pass


class Script:
    def __init__(self, monkeypatch):
        self.hints, self.stream = [], MAIN
        monkeypatch.setattr(streams, "_key", lambda stream: self.stream if stream is None else stream)
        monkeypatch.setattr(streams, "_on_gpu", list)
        ledger = types.SimpleNamespace(
            note=lambda kind, site, detail, reason: self.hints.append((reason, site.context["line"]))
        )
        self.streams, self.lines = streams.Streams(ledger), 0

    def call(self, stream, name, *tensors):
        self.stream, self.lines = stream, self.lines + 1
        operator = describe(getattr(torch.ops.aten, name).default)
        returned = operator.overload(*tensors)
        site = CallSite(name, "gpu", {"line": self.lines}.copy, operator.bind(tensors, {}))
        self.streams.check(operator, site, returned)
        return returned

    def wait(self, waiting, other):
        event = Event()
        self.streams._on_record(event, other)
        self.streams._on_wait(event, waiting)


@pytest.fixture
def script(monkeypatch):
    return Script(monkeypatch)


@pytest.mark.parametrize("waits", ["no", "stream", "host", "the wrong way", "too early"])
def test_a_read_must_wait_for_another_stream_s_write(script, waits):
    batch = torch.ones(2)
    if waits == "too early":
        script.wait(MAIN, SIDE)
    script.call(SIDE, "neg_", batch)
    if waits in ("stream", "the wrong way"):
        script.wait(*((MAIN, SIDE) if waits == "stream" else (SIDE, MAIN)))
    if waits == "host":
        script.streams._on_synchronize()
    script.call(MAIN, "sum", batch)
    assert script.hints == ([] if waits in ("stream", "host") else [("other_stream", 2)])


def test_two_streams_may_read_together_but_a_write_must_wait(script):
    weights = torch.ones(2)
    script.call(MAIN, "sum", weights)
    script.call(SIDE, "sum", weights)
    assert not script.hints
    script.call(MAIN, "neg_", weights)
    assert script.hints == [("other_stream", 3)]


@pytest.mark.parametrize("recorded", [False, True])
def test_a_tensor_that_is_freed_while_another_stream_needs_it_is_placed_at_that_use(script, recorded):
    buffer = script.call(MAIN, "neg", torch.ones(2))
    script.wait(SIDE, MAIN)
    script.call(SIDE, "sum", buffer)
    if recorded:
        script.streams._on_record_stream(buffer, SIDE)
    del buffer
    script.call(MAIN, "neg", torch.ones(2))
    assert script.hints == ([] if recorded else [("freed_early", 2)])

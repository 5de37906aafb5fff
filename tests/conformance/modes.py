"""The fake modes under test."""

import logging

from torch._subclasses import fake_tensor as pytorch

from tests.conformance.outcome import observe

logging.getLogger(pytorch.__name__).disabled = True  # it logs each call that it rejects


class Mode:
    knows_values = True

    def parts_of(self, entry, case):
        """The cases on which this mode is judged, in place of `case`."""
        return [case]


class Ours(Mode):
    def __init__(self, name="fake_tensor"):
        self.name = name

    def outcomes(self, call, device, *, with_values=False):
        """The outcome with an empty cache, and then from the cache."""
        # Imported late: a process that measures PyTorch's modes must not get our virtual GPU.
        import fake_tensor

        fake_tensor._C.clear_cache()
        with fake_tensor.FakeTensorMode(allow_non_fake_inputs=True):
            return [
                observe(call, device, with_values=with_values, is_expected_kind=fake_tensor.is_fake)
                for _ in range(2)
            ]


class Peer(Mode):
    def __init__(self, name):
        self.name = name

    def outcomes(self, call, device, *, with_values=False):
        with getattr(pytorch, self.name)(allow_non_fake_inputs=True):
            return [observe(call, device, with_values=with_values)]


# The second exists from torch 2.16.
PEERS = [Peer(name) for name in ("FakeTensorMode", "CppFakeTensorMode") if hasattr(pytorch, name)]

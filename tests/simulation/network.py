"""The way from a process to the store, on which requests are delayed, lost, repeated and refused."""

from waypost.errors import StoreError

_REFUSED = "refused write"
_ECHOED = "echoed write"
ANY_FAULTS = ("failed request", "slow request", "freeze at a request")
WRITE_FAULTS = ("failed write", "lost reply", "late write", "crash at a write", "freeze at a write")
CREATE_FAULTS = (_REFUSED, _ECHOED)
"""A conditional write is told "it exists": though nothing landed, or about its own silent retry."""
_LATEST = 4
"""The seconds by which a write may land after its sender was told that it failed."""
FAILED = object()
"""What an effect returns to fail its request."""


class Link:
    def __init__(self, world, process):
        self.world, self.process = world, process

    def read(self, effect, *args):
        return self._send("read", "", effect, args)

    def write(self, what, effect, *args):
        return self._send("write", what, effect, args)

    def create(self, what, effect, *args):
        return self._send("create", what, effect, args)

    def _send(self, kind, what, effect, args):
        world, process = self.world, self.process
        random, after = world.random, world.timeline.after
        reply, delay = process.create_future(), 0.001 + random.random() ** 3 * world.latency
        fault = world.weather.fault(process, kind, what)
        if fault is None:
            after(delay, self._arrive, reply, None, effect, args)
        elif fault in ("failed request", "failed write", "outage"):
            process.call_later(delay, _fail, reply)
        elif fault == _REFUSED:
            process.call_later(delay, _answer, reply, False)
        elif fault == "late write":
            process.call_later(delay, _fail, reply)
            after(delay := delay + random.random() ** 2 * _LATEST, effect, *args)
        else:
            delay += random.random() * world.lease * (fault == "slow request")
            after(delay, self._arrive, reply, fault, effect, args)
        if fault:
            process.trouble(delay)
            unsettled = world.limits.unsettled
            unsettled[what] = max(unsettled.get(what, 0), world.timeline.now + delay)
        return reply

    def _arrive(self, reply, fault, effect, args):
        process, weather = self.process, self.world.weather
        if fault == "crash at a write":
            weather.crash(process)
            if self.world.random.random() < 0.3:
                return
        result = effect(*args)
        if fault in ("freeze at a request", "freeze at a write"):
            weather.freeze(process)
        if fault == "lost reply" or result is FAILED:
            process.call_soon(_fail, reply)
        else:
            process.call_soon(_answer, reply, False if fault == _ECHOED else result)
        process.run()


def _answer(reply, result):
    if not reply.done():
        reply.set_result(result)


def _fail(reply):
    if not reply.done():
        reply.set_exception(StoreError("The simulated store failed."))

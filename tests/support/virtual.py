"""An event loop on which waiting takes no time, and which can die at any step."""

import asyncio
import selectors


class Clock:
    def __init__(self, now=1_798_970_400.0):  # 2027-01-03 10:00 UTC
        self.now = self.began = now

    def __call__(self):
        return self.now

    def advance(self, seconds):
        self.now += seconds


class _Selector(selectors.DefaultSelector):
    def __init__(self, loop):
        super().__init__()
        self._loop = loop

    def select(self, timeout=None):
        self._loop.step(timeout, self._woken)
        return super().select(0)

    def _woken(self):
        """Another thread may be about to wake the loop, as the caller of `crmferry.read` does."""
        return bool(super().select(10))


class VirtualLoop(asyncio.SelectorEventLoop):
    """Work meant for threads runs in line, so a seed decides everything."""

    def __init__(self, clock, kill_at_step=None, kill_at_write=None, stop_after=None):
        self._writes_left = kill_at_write
        self._clock = clock
        self._origin = clock.began  # the same for every loop, as the real monotonic clock is
        self._kill_at_step = kill_at_step
        self._stop_after = None if stop_after is None else self.time() + stop_after
        self._main = None
        self.steps = 0
        self.dead = False
        super().__init__(_Selector(self))
        self._clock_resolution = 1e-6

    def time(self):
        return self._clock.now - self._origin

    def create_task(self, coroutine, **options):
        task = super().create_task(coroutine, **options)
        self._main = self._main or task
        return task

    def step(self, timeout, woken):
        self.steps += 1
        if self.steps == self._kill_at_step:
            self.kill()
        elif self._stop_after is not None and self.time() + (timeout or 0) >= self._stop_after:
            self._clock.now = max(self._clock.now, self._origin + self._stop_after)
            self._stop_after = None
            self._main.cancel()
        elif timeout is None and not woken():
            raise RuntimeError("Every task is waiting, and nothing can wake them.")
        elif timeout:
            self._clock.advance(max(timeout, 1e-6))

    def kill_in(self, steps):
        self._kill_at_step = self.steps + 1 + steps

    def kill(self):
        if not self._main.done():
            self.dead = True
            for task in asyncio.all_tasks(self):
                task.cancel()

    def run_in_executor(self, executor, function, *arguments):
        future = self.create_future()
        if self._writes_left and getattr(getattr(function, "func", None), "__name__", "") in (
            "_transact",
            "finish",
        ):
            self._writes_left -= 1
            if not self._writes_left:
                self.kill()
        # The operating system would close a dead process's files.
        if self.dead and getattr(function, "__name__", "") != "close":
            future.cancel()
            return future
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future

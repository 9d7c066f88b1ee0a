"""An NI board whose calls must fit the real ``nidaqmx``, with mirrors and a specimen behind it."""

import inspect
import itertools
import threading
import time
from functools import cache, wraps

import numpy as np
from nidaqmx import DaqError
from nidaqmx import task as real
from nidaqmx.constants import AcquisitionType, LineGrouping

from flimctl_devices.sim import specimen
from flimctl_devices.sim.counting import Response, Stretch

TIMEBASE_HZ = 100e6
VOLTS_PER_UM, LAG_S = 0.02, 1e-4
DYES = (("free", 3.0), ("nuclear", 1.0))
"""What each detector sees, and its lifetime in ns."""
RESPONSE = Response(1.2, 0.07, 0.0)
_GRID_UM = np.arange(-300, 301) * 0.1


def brightness(detector, y_um, x_um):
    row, column = (np.rint(at_um / 0.1).astype(int).clip(-300, 300) + 300 for at_um in (y_um, x_um))
    return _specimen(detector)[row, column]


@cache
def _specimen(detector):
    return specimen.view(_GRID_UM + 3, _GRID_UM + 5, DYES[detector][0]).brightness


def bound(original):
    """Take arguments as `original` does, and pass all of them on by name."""

    def decorate(method):
        @wraps(method)
        def checked(self, *args, **kwargs):
            arguments = inspect.signature(original).bind(self, *args, **kwargs)
            arguments.apply_defaults()
            self.board.answer(method.__name__)
            return method(**arguments.arguments)

        return checked

    return decorate


class Board:
    """`Task` stands in for ``nidaqmx.Task``. A running scan sends T3 records to `counter`.

    Attributes
    ----------
    volts
        Where the outputs are, as (y, x).
    fastest_um_per_s, highest_volts
        The extremes of all that has been sent to the mirrors.
    """

    def __init__(self, counter, light):
        self.counter, self.light = counter, light
        self.volts = np.zeros(2)
        self.fastest_um_per_s = self.highest_volts = 0.0
        self.per_pulse, self.silent = 0.1, False
        self.tasks = []
        self._rng = np.random.default_rng(6363)
        self.heal()

    def Task(self, *args, **kwargs):
        inspect.signature(real.Task).bind(*args, **kwargs)
        self.answer("Task")
        self.tasks.append(Task(self))
        return self.tasks[-1]

    @property
    def scanning(self):
        return any(task.running for task in self.tasks)

    def heal(self):
        self.error, self.only, self.stalled, self.stops_early = 0, None, False, False

    def fail(self, code, only=None):
        self.only, self.error = only, code

    def answer(self, name):
        while self.stalled:
            time.sleep(0.002)
        if self.error and self.only in (None, name):
            raise DaqError("", self.error)

    def output(self, volts, rate_hz):
        steps = np.abs(np.diff(volts, prepend=self.volts[:, None]))
        self.fastest_um_per_s = max(self.fastest_um_per_s, steps.max() / VOLTS_PER_UM * rate_hz)
        self.highest_volts, self.volts = max(self.highest_volts, np.abs(volts).max()), volts[:, -1]

    def records(self, analog, digital, samples):
        """Return what the counter records during these samples."""
        rate_hz, period_ns = analog.rate_hz, 1e9 / self.counter["sync_hz"]
        # The mirrors smooth the steps of the command, and trail it.
        whole, part = np.divmod(samples - LAG_S * rate_hz, 1)
        before, after = (analog.data.take(whole.astype(int) + step, 1, mode="wrap") for step in (0, 1))
        y_um, x_um = (before + (after - before) * part) / VOLTS_PER_UM
        edges = np.rint(np.append(samples, samples[-1] + 1) / rate_hz * 1e9 / period_ns).astype(np.int64)
        stretch, per_pulse = Stretch(edges, period_ns), self.per_pulse * self.light()
        detections = [
            stretch.detections(
                [stretch.arrivals(per_pulse * brightness(detector, y_um, x_um), tau_ns, RESPONSE, self._rng)],
                dark_per_s=2000,
                dead_time_ns=30.0 * (not self.silent),
                afterpulsing=0,
                rng=self._rng,
            )[: None if self.counter["enabled"] >> detector & 1 else 0]
            for detector, (_, tau_ns) in enumerate(DYES)
        ]
        rising = digital.data.take(samples, 1, mode="wrap") & ~digital.data.take(samples - 1, 1, mode="wrap")
        # Line n of the port is wired to marker input n + 1.
        masks = (1 << np.array([int(name.rpartition("line")[2]) for name in digital.channels])) @ rising
        masks &= self.counter["markers"]
        bin_ns = 0.005 * 2 ** self.counter["binning"]
        return stretch.records(detections, edges[:-1][masks > 0], masks[masks > 0], bin_ns)


class _Part:
    """A task's ``timing`` or the like, with only those members that the real one has too."""

    def __init__(self, task, original):
        self._task, self._original = task, original

    def __getattr__(self, name):
        getattr(self._original, name)
        return getattr(self._task, name)


class Task:
    def __init__(self, board):
        self.board, self.channels, self.running, self.trigger = board, [], False, None
        self.total_samp_per_chan_generated, self.data, self._thread = 0, None, None
        self.ao_channels = _Part(self, real.collections.AOChannelCollection)
        self.do_channels = _Part(self, real.collections.DOChannelCollection)
        self.timing, self.out_stream = _Part(self, real.Timing), _Part(self, real.OutStream)
        self.triggers = _Part(self, real.triggering.Triggers)
        self.start_trigger = _Part(self, real.triggering.StartTrigger)

    def _add(self, channel):
        if not channel.startswith("Dev"):
            raise DaqError("", -200220)
        self.channels.append(channel)

    @bound(real.collections.AOChannelCollection.add_ao_voltage_chan)
    def add_ao_voltage_chan(self, physical_channel, min_val, max_val, **others):
        self._add(physical_channel)
        self.range = min_val, max_val

    @bound(real.collections.DOChannelCollection.add_do_chan)
    def add_do_chan(self, lines, line_grouping, **others):
        assert line_grouping == LineGrouping.CHAN_PER_LINE
        assert "/port0/" in lines
        self._add(lines)

    @bound(real.Timing.cfg_samp_clk_timing)
    def cfg_samp_clk_timing(self, rate, sample_mode, samps_per_chan, **others):
        if rate > 2e6 or samps_per_chan < 2:
            raise DaqError("", -200077)
        self.rate_hz = self.samp_clk_rate = TIMEBASE_HZ / int(TIMEBASE_HZ / rate + 1e-6)
        self.endless = sample_mode == AcquisitionType.CONTINUOUS

    @bound(real.triggering.StartTrigger.cfg_dig_edge_start_trig)
    def cfg_dig_edge_start_trig(self, trigger_source, **others):
        self.trigger = trigger_source

    @bound(real.Task.write)
    def write(self, data, **others):
        assert len(data) == len(self.channels)
        if "/ao" in self.channels[0]:
            if data.min() < self.range[0] or data.max() > self.range[1]:
                raise DaqError("", -200561)
            # ao0 drives x, and ao1 y.
            data = data[np.argsort(self.channels)[::-1]]
        else:
            assert data.dtype == bool
        self.data = data.copy()

    @bound(real.Task.control)
    def control(self, action):
        if any(task.running and set(task.channels) & set(self.channels) for task in self.board.tasks):
            raise DaqError("", -50103)

    @bound(real.Task.start)
    def start(self):
        self.control(None)
        self.running = True
        if "/ao" in self.channels[0] and self.endless:
            wanted = f"/{self.channels[0].split('/')[0]}/ao/StartTrigger"
            armed = [task for task in self.board.tasks if task.running and task.trigger == wanted]
            self._thread = threading.Thread(target=self._scan, args=armed, daemon=True)
            self._thread.start()
        elif "/ao" in self.channels[0]:
            self.board.output(self.data, self.rate_hz)

    def _scan(self, digital):
        assert digital.rate_hz == self.rate_hz
        began, step = time.monotonic(), int(0.01 * self.rate_hz) + 1
        for first in itertools.count(0, step):
            time.sleep(max(began + (first + step) / self.rate_hz - time.monotonic(), 0))
            if not self.running or self.board.stops_early or self.board.silent:
                return
            samples = np.arange(first, first + step)
            self.board.output(self.data.take(samples, 1, mode="wrap"), self.rate_hz)
            self.total_samp_per_chan_generated = first + step
            self.board.counter.push(self.board.records(self, digital, samples))

    @bound(real.Task.is_task_done)
    def is_task_done(self):
        return not self.endless or self.board.stops_early

    @bound(real.Task.wait_until_done)
    def wait_until_done(self, timeout):
        if self.endless:
            raise DaqError("", -200560)

    @bound(real.Task.stop)
    def stop(self):
        self._halt()

    def _halt(self):
        self.running = False
        if self._thread:
            self._thread.join()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._halt()
        self.board.tasks.remove(self)

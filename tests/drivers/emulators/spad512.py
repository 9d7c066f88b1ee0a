"""The command server of a SPAD512's program, on loopback.

The wording of the banner, of the reply to PU and of errors is not documented. What is here is made up, and
the driver must not depend on it.
"""

import contextlib
import socket
import threading
import time

import numpy as np

from flimctl_devices.sim.pileup import add_counts

from . import scene

STEP_PS = 18
PHOTONS_PER_S = 20_000


class Spad512Emulator:
    """Serves one client at a time.

    Attributes
    ----------
    fault
        What spoils a sequence after its first image: drop, stall, short, error, overflow, or None.
    split
        Whether replies come in small pieces.
    canned
        An image to send for every gate, in place of the specimen.
    """

    def __init__(self, light, laser_hz=25e6):
        self.light, self.laser_hz = light, laser_hz
        self.fault = self.canned = None
        self.split = self.calibrating = False
        self.flavour = "512"
        self.commands = []
        self._corrected = True
        self._rng = np.random.default_rng(512)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._client = None
        # Compiled now, so that the first sequence is on time.
        self._image(8, 0.001, 0.0, 6)
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def heal(self):
        self.fault = None

    def hang_up(self):
        with contextlib.suppress(OSError, AttributeError):
            self._client.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.heal()
        self._listener.shutdown(socket.SHUT_RDWR)
        self.hang_up()
        self._thread.join()
        self._listener.close()

    def _serve(self):
        with contextlib.suppress(OSError):
            while True:
                self._client, _ = self._listener.accept()
                with self._client, contextlib.suppress(OSError):
                    self._client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self._send(b"SPAD512 emulator\n")
                    while command := self._client.recv(4096).decode():
                        self.commands.append(command)
                        self._answer(*command.split(","))

    def _send(self, data):
        cuts = sorted({1, 3, len(data) // 2, len(data) - 1}) if self.split else []
        for start, stop in zip([0, *cuts], [*cuts, None], strict=True):
            self._client.sendall(data[start:stop])
            time.sleep(0.001 * self.split)

    def _answer(self, name, *fields):
        match name, *fields:
            case ("D",) if self.calibrating:
                self.calibrating = False
                self._send(b"The breakdown calibration process has started.\n")
                time.sleep(0.4)
                self._send(b"The breakdown is around 22 V\n")
            case ("D",):
                self._send(f"A\nB\n1\n1\n1\nHardware flavour: {self.flavour}\n1\n1\n1".encode())
            case ("R",):
                self._send(f"40.1,39.8,30.2,25.0,{self.laser_hz:.0f},0".encode())
            case "PU", state:
                self._corrected = state == "1"
                self._send(b"Pile-up correction changed")
            case "Gf", "1", _, _, "1":
                self._send(
                    b"\n\nThe number of gate steps is 100\nThe gate offset is 0 ps\n"
                    b"The minimum gate step size is %d ps\n" % STEP_PS
                )
            case "G", bits, ms, "1", gates, step, "0", width, offset, "1", "0", _, "1":
                delays_ps = STEP_PS * (
                    int(float(offset) / STEP_PS) + int(float(step) / STEP_PS) * np.arange(int(gates))
                )
                self._stream(int(bits), float(ms) / 1000, delays_ps / 1000, int(width))
            case _:
                self._send(b"Unknown command ERROR")

    def _image(self, bits, exposure_s, delay_ns, width_ns):
        if self.canned is not None:
            return self.canned
        shares = scene.gate_photons(scene.view(512), delay_ns, 1e9 / self.laser_hz, width_ns)
        counts = np.zeros((512, 512), "<u2" if bits > 8 or self._corrected else "u1")
        photons = (shares * np.float32(PHOTONS_PER_S * self.light()) + 30) * np.float32(exposure_s)
        add_counts(counts, photons, 2**bits - 1, self._rng)
        return counts

    def _stream(self, bits, exposure_s, delays_ns, width_ns):
        began, fault = time.monotonic(), None
        for gate, delay_ns in enumerate(delays_ns.tolist()):
            image = self._image(bits, exposure_s, delay_ns, width_ns).tobytes()
            time.sleep(max(began + (gate + 1) * exposure_s - time.monotonic(), 0))
            if gate and (fault := self.fault) not in (None, "overflow"):
                self._send(image[:1000])
                break
            self._send(image)
        match fault:
            case "drop":
                self.hang_up()
            case "stall":
                while self.fault == "stall":
                    time.sleep(0.005)
                self.hang_up()
            case "error":
                self._send(b"Readout failed ERROR")
            case "overflow":
                self._send(image[:1000] + b"DONE")
            case _:
                self._send(b"DONE")

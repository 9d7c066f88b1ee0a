"""Published answers for the measured files, and flimctl's with the authors' settings and its defaults."""

from dataclasses import dataclass, replace

import flimctl

VOLTAGES = [(-80, 2, 1.675), (-40, 4, 1.850), (0, 1, 1.979), (40, 3, 2.139), (80, 5, 2.260)]


@dataclass(frozen=True)
class Answer:
    name: str
    published: float
    as_authors: float
    by_default: float
    is_mean: bool = False
    uncertainty: float = 0.0


def only(response, start_ns, stop_ns, **fields):
    delay_ns = response.counts.delay
    return flimctl.MeasuredResponse(
        response.counts.where((delay_ns >= start_ns) & (delay_ns <= stop_ns), 0), **fields
    )


def nadh(folder):
    data = (
        flimctl.read(folder / "pytcspc/SDT_c01.sdt", response=folder / "pytcspc/IRF.sdt")
        .isel(channel=1)
        .sum()
    )
    floor = float(data.response.counts.sel(delay=slice(8, 10)).mean())
    theirs = replace(data, response=only(data.response, 2.93, 3.75, floor=floor))
    fits = (
        flimctl.analyze(theirs, components=2, window_ns=data.delay_ns[[10, 235]]),
        flimctl.analyze(data, components=2),
    )
    return [
        Answer("NAD(P)H short lifetime, ns", 0.330, *(float(fit.tau[0]) for fit in fits), uncertainty=0.007),
        Answer("NAD(P)H long lifetime, ns", 2.567, *(float(fit.tau[1]) for fit in fits), uncertainty=0.131),
        Answer("NAD(P)H long fraction", 0.155, *(float(fit.fraction[1]) for fit in fits), uncertainty=0.006),
        Answer(
            "NAD(P)H amplitude mean, ns",
            0.845 * 0.330 + 0.155 * 2.567,
            *(float(fit.tau_amplitude) for fit in fits),
            is_mean=True,
        ),
    ]


def voltage_dye(folder):
    folder, answers = folder / "flimflam", []
    membrane = flimctl.read_labels(folder / "2018-06-12_01-3_roi_c1.tif") > 0
    for millivolts, number, published in VOLTAGES:
        data = flimctl.read(
            folder / f"2018-06-12_01-3_100nMvf21cl_c{number}.sdt",
            response=folder / "2018-06-12_IRF01_laser4.sdt",
        )
        delay_ns = data.delay_ns
        # Their convolution of samples, with no shift, is one of integrals with a shift of half a bin.
        response = only(data.response, delay_ns[25], delay_ns[35], floor=0.0, shift_ns=-delay_ns[1] / 2)
        theirs = replace(data, period_ns=12.5, response=response)
        fits = (
            flimctl.region_table(theirs, membrane, components=2, window_ns=delay_ns[[19, 239]], background=0),
            flimctl.region_table(data, membrane, components=2),
        )
        answers.append(
            Answer(
                f"VF2.1.Cl at {millivolts:+d} mV, amplitude mean, ns",
                published,
                *(fit.tau_amplitude[0] for fit in fits),
                is_mean=True,
            )
        )
    return answers


def atto550(folder):
    # The file gives no repetition rate, and the authors' model has no earlier pulses.
    data = flimctl.read(
        folder / "lifefit/Atto550_DNA.txt", response=folder / "lifefit/irf.txt", period_ns=1000
    )
    theirs = replace(data, response=replace(data.response, floor=0.0))
    fits = flimctl.analyze(theirs, components=2, weighting="none"), flimctl.analyze(data, components=2)
    return [
        Answer("Atto550 short lifetime, ns", 1.01, *(float(fit.tau[0]) for fit in fits)),
        Answer("Atto550 long lifetime, ns", 3.89, *(float(fit.tau[1]) for fit in fits)),
        Answer("Atto550 short fraction", 0.29, *(float(fit.fraction[0]) for fit in fits)),
        Answer("Atto550 intensity mean, ns", 3.61, *(float(fit.tau_intensity) for fit in fits), is_mean=True),
    ]


STUDIES = [nadh, voltage_dye, atto550]

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import flimctl
from flimctl import InputError

COUNTS = np.roll(np.round(25_000 * np.exp(-np.arange(40) / 6)), 4).astype(int)
DELAY_NS = np.arange(40) * 0.25


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "decay.txt"

    def read(text, **keywords):
        path.write_bytes(text.encode(keywords.get("encoding", "utf-8")))
        return flimctl.read(path, **{"period_ns": 12.5} | keywords)

    return read


def rows(template, delays=DELAY_NS):
    return "".join(
        template.format(t=t, n=n, i=i) + "\n" for i, (t, n) in enumerate(zip(delays, COUNTS, strict=True))
    )


def check(data):
    assert (data.counts.dims, data.kind, data.counts.dtype) == (("delay",), "tcspc", np.uint16)
    np.testing.assert_array_equal(data.counts, COUNTS)
    np.testing.assert_allclose(data.delay_ns, DELAY_NS, atol=1e-9)


@given(
    separator=st.sampled_from(["\t", ";", ",", ", ", " ", "   ", "|"]),
    decimal=st.sampled_from(".,"),
    unit=st.sampled_from([("ns", 1), ("ps", 1e3), ("µs", 1e-3), ("s", 1e-9)]),
    names=st.sampled_from(["", "Time ({unit}){sep}Counts\n", "# t/{unit}{sep}I\n", "time{sep}signal\n"]),
    title=st.sampled_from(["", "\ufeff", "Sample 3, 2024-05-01\n\n", "# 1.5 µM\n12\nExposure: 10 s\n"]),
    footer=st.sampled_from(["", "\n\n", "*END\n"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_every_spelling_gives_the_same_decay(read, separator, decimal, unit, names, title, footer, newline):
    delays = [f"{delay * unit[1]:.6g}".replace(".", decimal) for delay in DELAY_NS]
    body = rows(('"{t}"' if decimal in separator else "{t}") + separator + "{n}", delays)
    check(read((title + names.format(unit=unit[0], sep=separator) + body + footer).replace("\n", newline)))


@pytest.mark.parametrize(
    "text",
    [
        "Time calibration: 2.5E-01ns/ch\n\nChan\tData\n" + rows("{t}\t{n}", range(1, 41)),
        "#channels per curve\n40\n#ns/channel\n0.2500\n#counts\n" + rows("{n}"),
        "Bin width (ps): 250\n" + rows("{n}"),
        ",time,counts\n" + rows("{i},{t},{n}"),
        rows("{i} {t} {n}"),
        "counts;delay [ns];note\n" + rows("{n};{t};fine"),
        "Time\tIntensity\nps\tcounts\n" + rows("{t}\t{n}", DELAY_NS * 1000),
        rows("{t}\t{n:,}"),
        rows("{t};{n:,}").replace(",", "_").replace(".", ",").replace("_", "."),
        rows("{t:.18e} {n:.18e}"),
        "".join(rows("{t},{n}").splitlines(keepends=True)[::-1]),
        rows("{t},{n},,\n"),
        "time,counts\n-,-\n" + rows("{t},{n}"),
    ],
    ids=range(13),
)
def test_layouts(read, text):
    check(read(text))


def test_a_unit_is_taken_from_the_period_only_if_it_fits(read):
    with pytest.raises(InputError, match="delay_unit="):
        read(rows("{t} {n}"), period_ns=1000)
    with pytest.raises(InputError, match="period_ns="):
        read(rows("{t} {n}"), period_ns=None)
    check(read(rows("{t} {n}"), period_ns=1000, delay_unit="ns"))


@pytest.mark.parametrize("template", ["{i} {n}", "{n}"])
def test_bin_numbers_are_not_taken_for_times(read, template):
    with pytest.raises(InputError, match="step_ns="):
        read(rows(template), period_ns=40)
    check(read(rows(template), step_ns=0.25))


def test_a_stated_repetition_rate_is_used_and_none_is_assumed(read):
    assert read("Repetition rate: 40 MHz\n" + rows("{t} {n}"), period_ns=None).period_ns == 25
    with pytest.raises(InputError, match="period_ns="):
        read("Repetition rate: 40\nns counts\n" + rows("{t} {n}"), period_ns=None)


def test_rounded_delays_give_even_bins(read):
    data = read(rows("{t:.2f} {n}", np.arange(40) * 0.0488), period_ns=12.5)
    np.testing.assert_allclose(np.diff(data.delay_ns), 0.0488, rtol=1e-3)


def test_uneven_delays_stay(read):
    np.testing.assert_allclose(read(rows("{t} {n}", DELAY_NS**2 / 8), kind="gated").delay_ns, DELAY_NS**2 / 8)


def test_columns_are_channels_by_name(read):
    text = "Time,Prompt,Decay\n" + rows("{t},7,{n}")
    assert read(text).counts["channel"].values.tolist() == ["Prompt", "Decay"]
    check(read(text, channel="Decay"))


def test_thousands_that_could_be_fractions_are_not_guessed(read):
    text = "1\t1,200\n2\t2,500\n3\t1,100\n"
    with pytest.raises(InputError, match=r"'1,200'.*decimal="):
        read(text, step_ns=1)
    assert read(text, step_ns=1, decimal=".").counts.values.tolist() == [1200, 2500, 1100]
    assert read(text, step_ns=1, decimal=",").counts.values.tolist() == [1.2, 2.5, 1.1]


@pytest.mark.parametrize("line", [1, 2, 20, 40])
@pytest.mark.parametrize("cell", ["", "nan", "1O", "about 3", "#N/A"])
@pytest.mark.parametrize("template", ["{},7", "7,{}"])
def test_a_damaged_row_is_named(read, line, cell, template):
    lines = rows("{t},{n}").splitlines()
    lines[line - 1] = template.format(cell)
    with pytest.raises(InputError, match=f"Line {line},"):
        read("\n".join(lines))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Dear diary\n", "no table"),
        (rows("{t}"), "no column of counts"),
        (2 * rows("{t} {n}"), "appears twice"),
        (2 * ("t n\n" + rows("{t} {n}")), "Line 42"),
    ],
    ids=range(4),
)
def test_what_is_not_one_decay(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_other_encodings(read, tmp_path):
    text = "Time (µs)\tCounts\n" + rows("{t}\t{n}", DELAY_NS / 1000)
    check(read(text, encoding="utf-16"))
    (tmp_path / "a.txt").write_text(text, "cp1252")
    check(flimctl.read(tmp_path / "a.txt", period_ns=12.5))
    (tmp_path / "a.txt").write_text(text, "utf-16")
    with pytest.raises(InputError, match="encoding="):
        flimctl.read(tmp_path / "a.txt", period_ns=12.5)

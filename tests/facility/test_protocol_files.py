import csv
import io
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from plates import PROFILE, protocol

from flimctl import InputError
from flimctl.cli import main
from flimctl.protocol.conditions import read_conditions
from flimctl.protocol.reading import Text, read_protocol

PLATE = (8, 12)
# Its ports are never opened.
REAL = """
[devices.camera]
driver = "spad512"
laser = "laser"
gate_width_ns = 6
pixel_um = 0.5

[devices.laser]
driver = "superk"
port = "no such port"
repetition_mhz = 20.0
power_percent = 40.0
full_power_mw = 10.0

[devices.stage]
driver = "sim-stage"
speed_um_per_s = 9000.0
"""


def dry_run(path, capsys):
    code = main(["run", str(path), "--dry-run", "--store", str(path.parent / "runs")])
    said = capsys.readouterr()
    assert not (path.parent / "runs").exists()
    return code, said.out + said.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"more": "on_falure: skip"}, "line 13 (on_falure): 'on_falure' is not a key here. Did you mean 'on_failure'?"),
        ({"sequence": "z_plan: {range: 4, stp: 1}"}, "line 8 (sequence.z_plan.stp): 'stp' is not a key here. Did you mean 'step'?"),
        ({"sequence": "time_plan: [{interval: 1, lops: 2}]"}, "(sequence.time_plan[0].lops)"),
        ({"more": "acquire:\n  gates: 30\n  exposure: 1"}, "line 15 (acquire.exposure): 'exposure' is not a key here. Did you mean 'exposure_s'?"),
        ({"analyses": "{lsq: {bining: 2}}"}, "(analyses.lsq.bining): 'bining' is not a key here. Did you mean 'binning'?"),
        ({"analyses": "[lsw]"}, "Did you mean 'lsq'?"),
        ({"analyses": "{../up: {with: lsq}}"}, "is not a name"),
        ({"analyses": "{lsq: {mask: none.tif}}"}, "none.tif"),
        ({"more": "exports: [tif]"}, "Did you mean 'ome.tif'?"),
        ({"more": "sample: twice"}, "line 13 is not valid YAML"),
        ({"more": "user: !!python/object/apply:os.getcwd []"}, "not valid YAML"),
        ({"more": "user: &a [*a]"}, "12 levels"),
        ({"more": "retries: 0"}, "line 13 (retries)"),
        ({"wells": "A1:J3"}, "no well J3: it runs from A1 to H12"),
        ({"sequence": "channels: [gren]"}, "Did you mean 'green'?"),
        ({"sequence": "z_plan: {range: 400, step: 100}"}, "At position 0 (A1): stage.z = -200 µm is beyond its travel"),
        ({"sequence": "z_plan: {range: 4, step: 1e-9}"}, "1 to 10,000 different planes"),
        ({"sequence": "time_plan: {interval: 10:00, loops: 2}"}, "may be hours or minutes"),
        ({"sequence": "time_plan: {interval: 0, duration: 5}"}, "Give an interval"),
        ({"sequence": "grid_plan: {rows: 9999, columns: 9999}"}, "at most 100,000 positions"),
        ({"sequence": "grid_plan: {rows: 2, columns: 2, overlap: 100}"}, "up to 90 per cent"),
        ({"sequence": "grid_plan: {width: 20000, height: 10}"}, "stage.x = -59"),
        ({"more": "acquire: {gates: 300}"}, "(acquire): The delays run from"),
        ({"more": "calibration: always", "profile": PROFILE.partition("[dyes")[0]}, "Nobody can put dyes in"),
    ],
)  # fmt: skip
def test_a_wrong_protocol_is_refused_with_its_place(tmp_path, capsys, arguments, message):
    code, said = dry_run(protocol(tmp_path, **arguments), capsys)
    assert code == 1
    assert message in said


def test_a_dry_run_needs_no_hardware(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("socket.create_connection", lambda *_, **__: pytest.fail("It tried to connect."))
    more, sequence = "acquire: {gates: 20, exposure_s: 0.05}", "time_plan: {interval: 600, loops: 3}"
    path = protocol(tmp_path, more, wells="A1:A12", sequence=sequence, profile=REAL)
    code, said = dry_run(path, capsys)
    assert code == 0, said
    assert "36: 3 time points × 12 positions" in said
    # Two intervals, and then 22 s of travel and 12 of light.
    assert "acquiring takes 0:20:35" in said
    assert f"at most {36 * 20 * 512 * 512 / 1e6:.1f} MB" in said
    assert "3 s on each position, which is 12 mJ" in said

    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=300e6))
    code, said = dry_run(path, capsys)
    assert code == 1
    assert "0.389 GB" in said


def test_a_dry_run_says_which_device_it_must_ask(tmp_path, capsys):
    (tmp_path / "p.yaml").write_text("profile: micro-manager-demo\n", "utf-8")
    code, said = dry_run(tmp_path / "p.yaml", capsys)
    assert code == 1
    assert "--connect" in said


def test_names_stay_as_typed_and_wells_are_visited_in_a_snake(tmp_path):
    read = read_protocol(Text.at(protocol(tmp_path, "user: 2027-01-05", wells="[b02:a1, H12]")))
    assert (read.sample, read.user) == ("007", "2027-01-05")
    assert [site.well for site in read.sequence.centers] == ["A1", "A2", "B2", "B1", "H12"]
    assert read.sequence.centers[-1][:2] == pytest.approx((-31500, 49500))


EXPECTED = {(0, 0): {"condition": "DMSO"}, (0, 1): {"condition": "drug, 1 µM"}, (1, 1): {"condition": "none"}}


@pytest.mark.parametrize(
    "text",
    [
        'well,condition\nA1,DMSO\nA2,"drug, 1 µM"\nB2,none\n',
        "Plate 7;;\r\n\r\n;Well ID;Condition\r\n;a01;DMSO\r\n;A02; drug, 1 µM\r\n;;\r\n;B01;\r\n;B-2;none\r\nmade on Monday\r\n",
        "Row\tCol\tCONDITION\nA\t1\tDMSO\nA\t2\tdrug, 1 µM\nB\t2\tnone\n",
        ',1,2,3\nA,DMSO,"drug, 1 µM",\nB,,none,\nC,,,\n',
        "Plate 7\n\n;;01;02\n;a;DMSO;drug, 1 µM\n;b;;none\n",
    ],
)  # fmt: skip
def test_a_layout_reads_the_same_however_it_was_saved(text):
    assert read_conditions(text, PLATE) == EXPECTED


def test_several_grids_are_several_factors():
    text = "Drug;1;2\nA;X;Y\n\nDose\n;1;2\nA;0,5;1 000\n"
    assert read_conditions(text, PLATE) == {
        (0, 0): {"drug": "X", "dose": 0.5},
        (0, 1): {"drug": "Y", "dose": 1000},
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("well,drug\nA1,X\nA1,Y\n", "Line 3: A1 has a second drug"),
        ("well,drug\nA1,X\nA13,Y\n", "Line 3: The plate has no well A13"),
        ("well,drug\nA1,X\n1A,Y\n", "Line 3: '1A' is not a well"),
        ("well,dose\nA1,0,5\n", "more cells than headings"),
        ("well;dose\nA1;1,000\n", "decimals or for thousands"),
        ("well;dose\nA1;1.500\nA2;0,5\n", "holds 1.500"),
        ("just,some\nwords,here\n", "names no well"),
    ],
)
def test_an_ambiguous_layout_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        read_conditions(text, PLATE)


WELLS = st.tuples(st.integers(0, 7), st.integers(0, 11))
WORDS = st.text("abc ,;\"'=µ", max_size=8).map(lambda text: " ".join(f"x{text}".split()))


@given(st.dictionaries(WELLS, WORDS, min_size=1), st.sampled_from(",;\t"), st.booleans())
def test_any_layout_survives_a_spreadsheet(conditions, separator, as_grid):
    rows = [
        ["well", "condition"],
        *([f"{'ABCDEFGH'[r]}{c + 1}", text] for (r, c), text in conditions.items()),
    ]
    if as_grid:
        rows = [["", *range(1, 13)]]
        rows += [["ABCDEFGH"[r], *(conditions.get((r, c), "") for c in range(12))] for r in range(8)]
    csv.writer(saved := io.StringIO(), delimiter=separator).writerows(rows)
    assert read_conditions(saved.getvalue(), PLATE) == {
        at: {"condition": text} for at, text in conditions.items()
    }


@given(st.text('wel,;\n"AB12 \0', max_size=60))
def test_any_text_is_a_layout_or_is_refused(text):
    try:
        assert read_conditions("well,x\n" + text, PLATE).keys() <= {
            (r, c) for r in range(8) for c in range(12)
        }
    except InputError as error:
        assert str(error).endswith(".")  # noqa: PT017


def test_the_manuals_protocol_is_valid(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "protocols.md").read_text("utf-8")
    for name, text in re.findall(r"```(?:yaml\n# |csv\n)(\S+)\n(.*?)```", page, re.S):
        (tmp_path / name).write_text(text, "utf-8")
    read = read_protocol(Text.at(tmp_path / "plate.yaml"))
    assert [site.well for site in read.sequence.centers] == ["A1", "A7", "A12"]
    assert read.conditions[0, 6] == {"drug": "inhibitor", "dose_um": 0.3}

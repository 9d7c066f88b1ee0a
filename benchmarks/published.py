"""Published answers for measured files beside flimctl's. FLIMCTL_TEST_DATA names the files' folder."""

import os
from pathlib import Path

from tests.published import STUDIES


def main() -> None:
    if not (folder := os.environ.get("FLIMCTL_TEST_DATA")):
        print("Skipped: FLIMCTL_TEST_DATA does not name a folder of measured files.")
        return
    print("| Quantity | Published | With the authors' settings | With defaults |", "|---" * 4 + "|", sep="\n")
    for answer in (answer for study in STUDIES for answer in study(Path(folder))):
        stated = f"{answer.published:.3f}" + f" ± {answer.uncertainty}" * bool(answer.uncertainty)
        own = (
            f"{value:.3f} ({value / answer.published - 1:+.1%})"
            for value in (answer.as_authors, answer.by_default)
        )
        print(f"| {answer.name} | {stated} | {' | '.join(own)} |")


if __name__ == "__main__":
    main()

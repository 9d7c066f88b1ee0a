"""Users' text on the terminal."""


def printable(text: str) -> str:
    """Return text without the line breaks and escape codes that would act on a terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text)

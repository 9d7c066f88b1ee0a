"""PicoQuant's C libraries, whose functions return 0 or a negative error code."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from flimctl.api import DeviceError


class LibraryError(Exception):
    """A function returned an error code."""

    def __init__(self, function: str, code: int) -> None:
        super().__init__(f"{function} failed with error {code}")
        self.code = code


class Library:
    """The functions of one device, whose index is the first argument of each.

    Parameters
    ----------
    signatures
        The types of each function's other arguments.
    """

    def __init__(
        self, device: str, path: str, prefix: str, signatures: Mapping[str, Sequence[Any]], index: int
    ) -> None:
        self._prefix, self._signatures, self._index = prefix, signatures, index
        try:
            # 64-bit Windows has one calling convention, so this also serves for WinDLL.
            loaded = ctypes.CDLL(path)
            self._functions: dict[str, Callable[..., int]] = {}
            for name, types in signatures.items():
                self._functions[name] = function = loaded[prefix + name]
                function.argtypes = [ctypes.c_int, *types]
        except (OSError, AttributeError) as error:
            raise DeviceError(
                f"{device}: cannot load its library ({error}). Install the one that came with the "
                "instrument, or give its path as library in the profile."
            ) from None

    def __call__(self, name: str, *arguments: Any) -> None:
        if (code := self._functions[name](self._index, *arguments)) < 0:
            raise LibraryError(self._prefix + name, code)

    def ask(self, name: str, *arguments: Any) -> Any:
        """Call a function whose remaining arguments are pointers, and return their value or values."""
        answers = [pointer._type_() for pointer in self._signatures[name][len(arguments) :]]
        self(name, *arguments, *answers)
        return answers[0].value if len(answers) == 1 else tuple(answer.value for answer in answers)


def explained(error: Exception, meanings: Mapping[int, str]) -> str | None:
    """Return the text for an error code that `meanings` knows."""
    if isinstance(error, LibraryError) and error.code in meanings:
        return f"{error}: {meanings[error.code]}"
    return None

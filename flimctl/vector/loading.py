"""Moving pixels between NumPy arrays and lanes, in place: any number type, any axis order."""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from flimctl.vector.compiling import inline
from flimctl.vector.lanes import (
    FLOAT,
    FLOATS,
    INT,
    INTS,
    LANES,
    Lanes,
    Rows,
    call_llvm,
    lanes_type,
    lowered,
    registers,
    rows_at,
    rows_type,
    splat,
)

# The type is chosen at run time, so that one compiled kernel serves them all.
_DTYPES = [np.dtype(code) for code in ("u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f4", "f8")]
# Each gate's image is read in runs of bytes, into a stage: memory is slow to jump about in, and images
# that lie a multiple of 4,096 bytes apart compete for the same few places in the caches.
_RUN_BYTES, _LINE_BYTES, _ROW_BYTES = 1024, 64, 4 * LANES
_STAGE_ROWS = (_RUN_BYTES + _LINE_BYTES) // _ROW_BYTES


class Cube(NamedTuple):
    """Where the numbers of a (delay, row, column) array lie. Strides are in bytes."""

    address: int
    dtype_code: int
    item_bytes: int
    delays: int
    columns: int
    delay_stride: int
    row_stride: int
    column_stride: int


def describe_cube(counts: NDArray[Any]) -> tuple[Cube, NDArray[Any]]:
    """Return the layout of a (delay, ...) array, and the array that must outlive its use."""
    if counts.dtype not in _DTYPES:
        counts = counts.astype(np.float32)
    counts = counts.reshape(len(counts), -1, counts.shape[-1] if counts.ndim > 1 else 1)
    delays, rows, columns = counts.shape
    if counts.strides[1] == columns * counts.strides[2]:
        columns *= rows
    code = _DTYPES.index(counts.dtype)
    return Cube(counts.ctypes.data, code, counts.itemsize, delays, columns, *counts.strides), counts


def _each_dtype(builder: Any, dtype_code: Any) -> Iterator[np.dtype[Any]]:
    """Emit a switch on the type. The body of the caller's loop becomes each case."""
    done = builder.append_basic_block()
    switch = builder.switch(dtype_code, done)
    for code, dtype in enumerate(_DTYPES):
        switch.add_case(dtype_code.type(code), case := builder.append_basic_block())
        builder.position_at_end(case)
        yield dtype
        builder.branch(done)
    builder.position_at_end(done)


def _item(dtype: np.dtype[Any]) -> Any:
    return {"f4": FLOAT, "f8": ir.DoubleType()}.get(dtype.str[1:], ir.IntType(8 * dtype.itemsize))


def _as_float(builder: Any, value: Any, dtype: np.dtype[Any]) -> Any:
    convert = {"u": builder.uitofp, "i": builder.sitofp, "f": builder.fptrunc}[dtype.kind]
    return convert(value, ir.VectorType(FLOAT, value.type.count))


def _load(builder: Any, address: Any, stride: Any, index: int, vector: Any) -> Any:
    address = builder.add(address, builder.mul(stride, stride.type(index)))
    return builder.load(builder.inttoptr(address, vector.as_pointer()), align=1, typ=vector)


def _store(builder: Any, value: Any, rows: Any, index: Any) -> None:
    builder.store(value, builder.gep(rows, [index], source_etype=FLOATS), 4)


def _shuffle(builder: Any, first: Any, second: Any, order: Iterable[int]) -> Any:
    order = list(order)
    return builder.shuffle_vector(first, second, ir.VectorType(INT, len(order))(order))


@lowered(types.float32, types.intp, types.intp)
def _read_number(builder: Any, address: Any, dtype_code: Any) -> Any:
    number = cgutils.alloca_once(builder, FLOAT)
    for dtype in _each_dtype(builder, dtype_code):
        value = _as_float(builder, _load(builder, address, address, 0, ir.VectorType(_item(dtype), 1)), dtype)
        builder.store(builder.extract_element(value, INT(0)), number)
    return builder.load(number, typ=FLOAT)


@lowered(types.void, types.intp, types.intp, types.intp, types.intp, rows_type)
def _copy_vectors(builder: Any, address: Any, stride: Any, count: Any, dtype_code: Any, rows: Any) -> None:
    """Copy `count` vectors, `stride` bytes apart."""
    for dtype in _each_dtype(builder, dtype_code):
        with cgutils.for_range(builder, count) as loop:
            value = _load(
                builder, address, builder.mul(stride, loop.index), 1, ir.VectorType(_item(dtype), LANES)
            )
            _store(builder, _as_float(builder, value, dtype), rows, loop.index)


@lowered(types.intp, rows_type)
def _address_of(builder: Any, rows: Any) -> Any:
    return builder.ptrtoint(rows, ir.IntType(64))


@lowered(types.void, types.intp, types.intp, types.intp, rows_type)
def _copy_transposed(builder: Any, address: Any, stride: Any, dtype_code: Any, rows: Any) -> None:
    """Copy four words of each of `LANES` pixels, `stride` bytes apart, so that each number gets a row.

    A word is 32 bits of small numbers, which are unpacked last, or one larger number.
    """
    zips = [
        [lane // 4 * 4 + start + lane % 4 // 2 + lane % 2 * LANES for lane in range(LANES)]
        for start in (0, 2)
    ]
    for dtype in _each_dtype(builder, dtype_code):
        packed = dtype.itemsize < 4
        piece = ir.VectorType(INT if packed else _item(dtype), 4)
        pieces = [_load(builder, address, stride, lane, piece) for lane in range(LANES)]
        words = pieces if packed else [_as_float(builder, value, dtype) for value in pieces]
        while len(words) > 4:
            order = range(2 * words[0].type.count)
            words = [_shuffle(builder, words[i], words[i + 4], order) for i in range(len(words)) if i % 8 < 4]
        # Two perfect shuffles transpose each square of 4 × 4, and never cross the slow 128-bit borders.
        for _ in range(2):
            words = [_shuffle(builder, words[i], words[i + 2], order) for i in range(2) for order in zips]
        bits = 8 * min(dtype.itemsize, 4)
        for row, (word, end) in enumerate(product(words, range(bits, 33, bits))):
            if packed:
                widen = builder.lshr if dtype.kind == "u" else builder.ashr
                word = widen(builder.shl(word, INTS([32 - end] * LANES)), INTS([32 - bits] * LANES))
                word = builder.sitofp(word, FLOATS)
            _store(builder, word, rows, INT(row))


@lowered(types.void, types.intp)
def _prefetch(builder: Any, address: Any) -> None:
    pointer = builder.inttoptr(address, ir.IntType(8).as_pointer())
    # A read of data, into the second-level cache. It never faults.
    call_llvm(builder, "prefetch.p0", ir.VoidType(), pointer, INT(0), INT(2), INT(1))


@inline
def _address(cube: Cube, pixel: int) -> int:
    if pixel < cube.columns:
        return cube.address + pixel * cube.column_stride
    return cube.address + pixel // cube.columns * cube.row_stride + pixel % cube.columns * cube.column_stride


def tile_rows(delays: int) -> int:
    """Return how many rows `next_group` needs."""
    return (2 + _STAGE_ROWS) * delays


@inline
def next_group(cube: Cube, pixel: int, start: int, stop: int, tile: Rows) -> Rows:
    """Return the counts, one row for each delay, of the group of pixels from `pixel` on.

    Call it for each group from `start` to `stop` in turn. Lanes past `stop` repeat the last pixel.
    As many rows again, after the counts, are free for the caller to use.
    """
    delays, code = cube.delays, cube.dtype_code
    if cube.column_stride == cube.item_bytes and _in_one_row(cube, pixel, LANES, stop):
        address, stride = _address(cube, pixel), cube.delay_stride
        offset = (pixel - start) * cube.item_bytes % _RUN_BYTES
        if _in_one_row(cube, pixel - offset // cube.item_bytes, _RUN_BYTES // cube.item_bytes, stop):
            stage = tile + 2 * delays
            for delay in range(0 if offset else delays):
                for row in range(_RUN_BYTES // _ROW_BYTES):
                    stage[delay * _STAGE_ROWS + row] = rows_at(address + delay * stride)[row]
            address, stride = _address_of(stage) + offset, _STAGE_ROWS * _ROW_BYTES
        _copy_vectors(address, stride, delays, code, tile)
        return tile
    step = max(16 // cube.item_bytes, 4)
    if cube.delay_stride == cube.item_bytes and delays >= step and _in_one_row(cube, pixel, LANES, stop):
        address = _address(cube, pixel)
        for block in range(0, delays, step):
            delay = min(block, delays - step)
            _copy_transposed(address + delay * cube.item_bytes, cube.column_stride, code, tile + delay)
        return tile
    for lane in range(LANES):
        address = _address(cube, min(pixel + lane, stop - 1))
        for delay in range(delays):
            tile[delay, lane] = _read_number(address + delay * cube.delay_stride, code)
    return tile


@inline
def _in_one_row(cube: Cube, pixel: int, pixels: int, stop: int) -> bool:
    end = pixel + pixels
    return end <= stop and (end <= cube.columns or pixel % cube.columns + pixels <= cube.columns)


@inline
def read_ahead(cube: Cube, pixel: int, delay: int) -> None:
    """Ask for a little of a later group's counts. Called for each delay, it hides the wait for memory."""
    group_bytes = LANES * cube.item_bytes
    if cube.delay_stride == cube.item_bytes:
        _prefetch(cube.address + (pixel + 2 * LANES) * cube.column_stride + delay * group_bytes)
        return
    # The next run, in the order in which it will be staged.
    run, offset = divmod(pixel * cube.item_bytes, _RUN_BYTES)
    gate, within = divmod(offset * cube.delays + delay * group_bytes, _RUN_BYTES)
    _prefetch(cube.address + (run + 1) * _RUN_BYTES + gate * cube.delay_stride + within)


@inline
def load_map(values: NDArray[np.float32], start: int) -> Lanes:
    """Return `LANES` pixels of a flattened map. The last value repeats, so one value serves all pixels."""
    if start + LANES <= values.size:
        return rows_at(values.ctypes.data + 4 * start)[0]
    if values.size == 1:
        return splat(values[0])
    row = registers()
    for lane in range(LANES):
        row[0, lane] = values[min(start + lane, values.size - 1)]
    return row[0]


@inline
def store_map(values: NDArray[np.float32], start: int, lanes: Lanes) -> None:
    """Write `LANES` pixels of a flattened map, or as many as it has room for."""
    if start + LANES <= values.size:
        rows_at(values.ctypes.data + 4 * start)[0] = lanes
        return
    row = registers()
    row[0] = lanes
    for lane in range(values.size - start):
        values[start + lane] = row[0, lane]


@lowered(types.void, types.intp, lanes_type)
def _write_bytes(builder: Any, address: Any, value: Any) -> None:
    packed = builder.fptoui(value, ir.VectorType(ir.IntType(8), LANES))
    builder.store(packed, builder.inttoptr(address, packed.type.as_pointer()), 1)


@inline
def store_status(values: NDArray[np.uint8], start: int, lanes: Lanes) -> None:
    """Write `LANES` small whole numbers, or as many as there is room for."""
    if start + LANES <= values.size:
        _write_bytes(values.ctypes.data + start, lanes)
        return
    row = registers()
    row[0] = lanes
    for lane in range(values.size - start):
        values[start + lane] = int(row[0, lane])

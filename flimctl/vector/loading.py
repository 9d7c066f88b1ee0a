"""Moving pixels between NumPy arrays and lanes, in place: any number type, any axis order."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import NDArray

from flimctl.vector.compiling import inline
from flimctl.vector.lanes import (
    FLOAT,
    FLOATS,
    INTS,
    LANES,
    Lanes,
    Rows,
    lanes_type,
    lowered,
    registers,
    rows_at,
    rows_type,
    splat,
)

# The type is chosen at run time, so that one compiled kernel serves them all.
_DTYPES = [np.dtype(code) for code in ("u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f4", "f8")]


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


def _converted(builder: Any, address: Any, dtype_code: Any, target: Any) -> Any:
    done = builder.append_basic_block()
    cases = [builder.append_basic_block() for _ in _DTYPES]
    switch = builder.switch(dtype_code, cases[0])
    builder.position_at_end(done)
    result = builder.phi(target)
    for code, (dtype, case) in enumerate(zip(_DTYPES, cases, strict=True)):
        switch.add_case(dtype_code.type(code), case)
        builder.position_at_end(case)
        item = {"f4": FLOAT, "f8": ir.DoubleType()}.get(dtype.str[1:], ir.IntType(8 * dtype.itemsize))
        stored = ir.VectorType(item, LANES) if target == FLOATS else item
        value = builder.load(builder.inttoptr(address, stored.as_pointer()), align=1, typ=stored)
        convert = {"u": builder.uitofp, "i": builder.sitofp, "f": builder.fptrunc}[dtype.kind]
        result.add_incoming(convert(value, target), case)
        builder.branch(done)
    builder.position_at_end(done)
    return result


@lowered(lanes_type, types.intp, types.intp)
def _read_lanes(builder: Any, address: Any, dtype_code: Any) -> Any:
    return _converted(builder, address, dtype_code, FLOATS)


@lowered(types.float32, types.intp, types.intp)
def _read_number(builder: Any, address: Any, dtype_code: Any) -> Any:
    return _converted(builder, address, dtype_code, FLOAT)


@lowered(types.void, rows_type, rows_type)
def _transpose(builder: Any, source: Any, target: Any) -> None:
    def row(rows: Any, index: int) -> Any:
        return builder.gep(rows, [ir.IntType(64)(index)], source_etype=FLOATS)

    half = LANES // 2
    rows = [builder.load(row(source, index), align=4, typ=FLOATS) for index in range(LANES)]
    zips = [INTS([start + lane // 2 + lane % 2 * LANES for lane in range(LANES)]) for start in (0, half)]
    # log2(LANES) perfect shuffles transpose a square.
    for _ in range(half.bit_length()):
        rows = [builder.shuffle_vector(rows[i], rows[i + half], order) for i in range(half) for order in zips]
    for index, value in enumerate(rows):
        builder.store(value, row(target, index), 4)


@inline
def _address(cube: Cube, pixel: int) -> int:
    if pixel < cube.columns:
        return cube.address + pixel * cube.column_stride
    return cube.address + pixel // cube.columns * cube.row_stride + pixel % cube.columns * cube.column_stride


@inline
def _load_pixels(cube: Cube, start: int, stop: int, tile: Rows) -> None:
    """Put pixels into `tile` as float32: `cube.delays` rows for each group of `LANES`.

    Lanes past `stop` repeat the last pixel.
    """
    delays, code = cube.delays, cube.dtype_code
    while start < stop:
        address = _address(cube, start)
        groups = min(stop - start, cube.columns - start % cube.columns) // LANES
        if groups and cube.column_stride == cube.item_bytes:
            # Long runs along each gate's image keep the prefetcher ahead.
            for delay in range(delays):
                for group in range(groups):
                    offset = delay * cube.delay_stride + group * LANES * cube.item_bytes
                    tile[group * delays + delay] = _read_lanes(address + offset, code)
        elif groups and cube.delay_stride == cube.item_bytes and delays >= LANES:
            groups = 1
            square = registers()
            for block in range(0, delays, LANES):
                delay = min(block, delays - LANES)
                for lane in range(LANES):
                    square[lane] = _read_lanes(
                        address + lane * cube.column_stride + delay * cube.item_bytes, code
                    )
                _transpose(square, tile + delay)
        else:
            groups = 1
            for lane in range(LANES):
                address = _address(cube, min(start + lane, stop - 1))
                for delay in range(delays):
                    tile[delay, lane] = _read_number(address + delay * cube.delay_stride, code)
        start += groups * LANES
        tile = tile + groups * delays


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


def tile_rows(delays: int) -> int:
    """Return how many rows `next_group` needs: several groups, if they fit the second-level cache."""
    return max(1, min(16, 4096 // delays)) * delays


_tile_rows = inline(tile_rows)


@inline
def next_group(cube: Cube, pixel: int, start: int, stop: int, tile: Rows) -> Rows:
    """Return the counts, one row for each delay, of the group from `pixel` on.

    Call it for each group from `start` to `stop` in turn: it reads ahead into `tile`.
    """
    # Decays that lie one after another gain nothing from reading ahead.
    groups = 1 if cube.delay_stride == cube.item_bytes else _tile_rows(cube.delays) // cube.delays
    slot = np.uint32((pixel - start) // LANES) % np.uint32(groups)
    if slot == 0:
        _load_pixels(cube, pixel, min(pixel + groups * LANES, stop), tile)
    return tile + int(slot) * cube.delays

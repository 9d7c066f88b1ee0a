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
# Groups of pixels loaded together from a gate's image: a cache line of 8-bit counts.
_RUN = 4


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


def _converted(builder: Any, addresses: list[Any], dtype_code: Any, target: Any) -> list[Any]:
    """Emit loads from `addresses` as float32, behind one switch on their type."""
    done = builder.append_basic_block()
    cases = [builder.append_basic_block() for _ in _DTYPES]
    switch = builder.switch(dtype_code, cases[0])
    builder.position_at_end(done)
    results = [builder.phi(target) for _ in addresses]
    for code, (dtype, case) in enumerate(zip(_DTYPES, cases, strict=True)):
        switch.add_case(dtype_code.type(code), case)
        builder.position_at_end(case)
        item = {"f4": FLOAT, "f8": ir.DoubleType()}.get(dtype.str[1:], ir.IntType(8 * dtype.itemsize))
        stored = ir.VectorType(item, LANES) if target == FLOATS else item
        convert = {"u": builder.uitofp, "i": builder.sitofp, "f": builder.fptrunc}[dtype.kind]
        for address, result in zip(addresses, results, strict=True):
            value = builder.load(builder.inttoptr(address, stored.as_pointer()), align=1, typ=stored)
            result.add_incoming(convert(value, target), case)
        builder.branch(done)
    builder.position_at_end(done)
    return results


def _strided(builder: Any, address: Any, stride: Any, count: int) -> list[Any]:
    return [builder.add(address, builder.mul(stride, stride.type(index))) for index in range(count)]


def _store_rows(builder: Any, values: list[Any], rows: Any, stride: Any) -> None:
    for value, index in zip(values, _strided(builder, stride.type(0), stride, len(values)), strict=True):
        builder.store(value, builder.gep(rows, [index], source_etype=FLOATS), 4)


@lowered(types.float32, types.intp, types.intp)
def _read_number(builder: Any, address: Any, dtype_code: Any) -> Any:
    return _converted(builder, [address], dtype_code, FLOAT)[0]


@lowered(types.void, types.intp, types.intp, types.intp, rows_type, types.intp)
def _copy_run(builder: Any, address: Any, stride: Any, dtype_code: Any, rows: Any, row_stride: Any) -> None:
    """Copy `_RUN` vectors, `stride` bytes apart, to rows `row_stride` apart."""
    values = _converted(builder, _strided(builder, address, stride, _RUN), dtype_code, FLOATS)
    _store_rows(builder, values, rows, row_stride)


@lowered(types.void, types.intp, types.intp, types.intp, rows_type)
def _copy_transposed(builder: Any, address: Any, stride: Any, dtype_code: Any, rows: Any) -> None:
    """Copy `LANES` vectors, `stride` bytes apart, so that each becomes one lane of `LANES` rows."""
    values = _converted(builder, _strided(builder, address, stride, LANES), dtype_code, FLOATS)
    half = LANES // 2
    zips = [INTS([start + lane // 2 + lane % 2 * LANES for lane in range(LANES)]) for start in (0, half)]
    # log2(LANES) perfect shuffles transpose a square.
    for _ in range(half.bit_length()):
        values = [
            builder.shuffle_vector(values[i], values[i + half], order) for i in range(half) for order in zips
        ]
    _store_rows(builder, values, rows, stride.type(1))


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
    return _RUN * 2 * delays


@inline
def next_group(cube: Cube, pixel: int, start: int, stop: int, tile: Rows) -> Rows:
    """Return the counts, one row for each delay, of the group of pixels from `pixel` on.

    Call it for each group from `start` to `stop` in turn. Lanes past `stop` repeat the last pixel.
    As many rows again, after the counts, are free for the caller to use.
    """
    delays, code = cube.delays, cube.dtype_code
    slot = (pixel - start) // LANES % _RUN
    run_start = pixel - slot * LANES
    if cube.column_stride == cube.item_bytes and _in_one_row(cube, run_start, _RUN * LANES, stop):
        # Whole cache lines of each gate's image, for several groups at once.
        if slot == 0:
            address = _address(cube, pixel)
            for delay in range(delays):
                _copy_run(
                    address + delay * cube.delay_stride,
                    LANES * cube.item_bytes,
                    code,
                    tile + delay,
                    2 * delays,
                )
        return tile + slot * 2 * delays
    if cube.delay_stride == cube.item_bytes and delays >= LANES and _in_one_row(cube, pixel, LANES, stop):
        address = _address(cube, pixel)
        for block in range(0, delays, LANES):
            delay = min(block, delays - LANES)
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
    stride = LANES * cube.item_bytes if cube.delay_stride == cube.item_bytes else cube.delay_stride
    ahead = (2 if cube.delay_stride == cube.item_bytes else 2 * _RUN) * LANES
    _prefetch(cube.address + (pixel + ahead) * cube.column_stride + delay * stride)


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

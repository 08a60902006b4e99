"""Read every FFN value of a checkpoint once."""

from collections.abc import Iterator
from functools import partial
from math import prod, sqrt
from statistics import median

import numpy as np
from msgspec import Struct, structs

from glucli.ffn.model import Matrix
from glucli.formats.binary.tensors import TensorIndex
from glucli.progress import Progress, silent
from glucli.reading.stored import Projection, Router, StoredUnit, StoredWeights, projections_of
from glucli.results.places import Place, grouped
from glucli.results.scan import Defect, DefectKind, LayerScan, Scan, Unread
from glucli.weights import values
from glucli.weights.arrays import Raw
from glucli.weights.engine import Engine, count_non_finite
from glucli.weights.survey import FP16_OVERFLOW, Survey, survey

_FAINT = 1e-3  # Of the norm of the matrix's larger channels.
_FP16_TOO_SMALL = 2.0**-18  # At this RMS, fp16's fixed step of 2^-24 costs 0.5%.
_OUTLYING = 2.0
_NEIGHBOURS = 3
_CHANNELS_NAMED = 8


class _UnitScan(Struct):
    """What is kept of a unit: nothing that grows with its width, as there can be 50,000."""

    place: Place
    tensor: str
    channels: int
    defects: list[Defect] = []
    unread: list[Unread] = []
    sums: dict[Matrix, tuple[float, int]] = {}
    """Of squares, and how many values."""
    biases: int = 0
    max_abs: float = 0.0
    padding: int | None = None
    """A hash of its dead channels, if they could be padding."""
    likeness: int | None = None
    """A hash of a routed expert's channels' sizes."""

    def record(
        self, kind: DefectKind, matrix: Matrix, tensor: str, count: int, at: tuple[int, ...] = ()
    ) -> None:
        if count:
            at = at[::-1] if matrix == "down" else at  # It was read a row a channel.
            self.defects.append(Defect(kind, self.place, (matrix,), tensor, count, at))

    def dead(self) -> int:
        return sum(defect.count for defect in self.defects if defect.kind == "dead")


def scan_weights(weights: StoredWeights, engine: Engine, progress: Progress = silent) -> Scan:
    index = weights.index
    units = list(weights.units())
    job = partial(_scan_unit, engine, index)
    scans = engine.map(job, units, values.weights_in(units), "Reading weights", progress)
    padding = _take_out_padding(scans)
    layers = grouped(scans, lambda scan: (scan.place.stack, scan.place.layer))
    copies = (defect for own in layers.values() for defect in _copies(own))
    return Scan(
        engine.name,
        sum(scan.biases + sum(size for _, size in scan.sums.values()) for scan in scans),
        tuple(_mark_outliers([_layer(own, padding) for own in layers.values()])),
        (*(defect for scan in scans for defect in scan.defects), *copies),
        Unread.totals(each for scan in scans for each in scan.unread),
    )


def _scan_unit(engine: Engine, index: TensorIndex, unit: StoredUnit) -> _UnitScan:
    scan = _UnitScan(Place.of(unit), unit.up.weight, unit.up.shape[0])
    projections = projections_of(unit)
    surveys = {
        matrix: found
        for matrix, projection in projections.items()
        if (found := _scan_matrix(engine, index, scan, matrix, projection))
    }
    _check_channels(scan, surveys, projections)
    if unit.role == "routed" and len(surveys) == len(projections):
        scan.likeness = hash(b"".join(found.squares.tobytes() for found in surveys.values()))
    if unit.router and unit.role == "routed" and unit.number == 0:
        _scan_router(index, scan, unit.router)
    return scan


def _scan_router(index: TensorIndex, scan: _UnitScan, router: Router) -> None:
    logits, found = router.logits, {}
    try:
        grid = values.open_matrix(index, logits)
        found[logits.weight] = grid.corner(*grid.shape)
    except values.UndecodedError:
        scan.unread.append(Unread(values.storage_of(index, logits), 1, prod(logits.shape), 0))
    for name in filter(None, (logits.bias, router.selection_bias)):
        found[name] = values.stored_slices(index, name)[0].floats()
    place = structs.replace(scan.place, number=None)
    for name, numbers in found.items():
        if count := count_non_finite(numbers):
            scan.defects.append(Defect("non-finite", place, (), name, count))


def _copies(scans: list[_UnitScan]) -> Iterator[Defect]:
    """Find a layer's experts whose every channel is exactly as large as another expert's."""
    experts = [scan for scan in scans if scan.likeness is not None]
    for original, *copies in grouped(experts, lambda scan: scan.likeness).values():
        for copy in copies:
            first = (original.place.number or 0,)
            yield Defect("copied", copy.place, tuple(copy.sums), copy.tensor, 1, first)


def _scan_companions(
    index: TensorIndex, scan: _UnitScan, matrix: Matrix, projection: Projection
) -> tuple[int, bool]:
    """Check a matrix's bias and scales. Return how many scales it has, and if any is bad."""
    if projection.bias and (bias := values.read_bias(index, projection)) is not None:
        scan.biases += bias.size
        scan.record("non-finite", matrix, projection.bias, count_non_finite(bias))
        too_large = np.isfinite(bias) & (np.abs(bias) >= FP16_OVERFLOW)
        scan.record("fp16-overflow", matrix, projection.bias, int(too_large.sum()))
    checked, bad = 0, False
    for name, scales in values.read_scales(index, projection):
        count = count_non_finite(scales)
        checked, bad = checked + scales.size, bad or count > 0
        if all(defect.tensor != name for defect in scan.defects):  # Fused halves share theirs.
            scan.record("non-finite", matrix, name, count)
    return checked, bad


def _scan_matrix(
    engine: Engine, index: TensorIndex, scan: _UnitScan, matrix: Matrix, projection: Projection
) -> Survey | None:
    """Record a matrix's defects. Return its survey if its channels can be judged."""
    scales, bad_scales = _scan_companions(index, scan, matrix, projection)
    name, size = projection.weight, prod(projection.shape)
    try:
        found = survey(engine, values.open_channels(index, matrix, projection))
    except values.UndecodedError:
        scan.unread.append(Unread(values.storage_of(index, projection), 1, size, scales))
        return None
    scan.sums[matrix] = float(found.squares.sum()), size
    scan.max_abs = max(scan.max_abs, found.max_abs)
    scan.record("fp16-overflow", matrix, name, found.beyond_fp16.count, found.beyond_fp16.first)
    if found.non_finite.count:
        if not bad_scales:
            scan.record("non-finite", matrix, name, found.non_finite.count, found.non_finite.first)
        return None
    if not found.live.any():
        scan.record("zero", matrix, name, size)
        return None
    if found.squares.sum() < size * _FP16_TOO_SMALL**2:
        scan.record("fp16-underflow", matrix, name, size)
    return found


def _check_channels(
    scan: _UnitScan, surveys: dict[Matrix, Survey], projections: dict[Matrix, Projection]
) -> None:
    if not surveys:
        return
    zero = {matrix: ~found.live for matrix, found in surveys.items()}
    dead = np.logical_or.reduce(list(zero.values()))
    faint = {matrix: _faint(found) & ~dead for matrix, found in surveys.items()}
    kinds: dict[DefectKind, dict[Matrix, Raw]] = {"dead": zero, "faint": faint}
    for kind, masks in kinds.items():
        if matrices := tuple(matrix for matrix, mask in masks.items() if mask.any()):
            channels = np.flatnonzero(np.logical_or.reduce(list(masks.values())))
            tensor, first = projections[matrices[0]].weight, channels[:_CHANNELS_NAMED].tolist()
            defect = Defect(kind, scan.place, matrices, tensor, len(channels), tuple(first))
            scan.defects.append(defect)
    empty = np.logical_and.reduce(list(zero.values()))
    if (empty == dead).all() and _could_be_padding(empty):
        scan.padding = hash(empty.tobytes())


def _faint(found: Survey) -> Raw:
    if found.beyond_fp16.count:
        return np.zeros_like(found.live)
    rank = len(found.squares) * 9 // 10
    faint: Raw = found.squares < np.partition(found.squares, rank)[rank] * _FAINT**2
    return faint


def _could_be_padding(empty: Raw) -> bool:
    """Padding is a small share of a round width, at its end or in a round number of channels."""
    count, width = int(empty.sum()), len(empty)
    placed = count % 32 == 0 or bool(empty[-count:].all())
    return 0 < count <= width // 4 and width % 32 == 0 and placed


def _take_out_padding(scans: list[_UnitScan]) -> dict[Place, int]:
    """Channels that are empty in every unit of one width were put there, and did not die."""
    padding = {}
    for alike in grouped(scans, lambda scan: (scan.place.stack, scan.channels)).values():
        if len(alike) > 1 and {scan.padding for scan in alike} == {alike[0].padding} - {None}:
            for scan in alike:
                padding[scan.place] = scan.dead()
                scan.defects = [defect for defect in scan.defects if defect.kind != "dead"]
    return padding


def _layer(scans: list[_UnitScan], padding: dict[Place, int]) -> LayerScan:
    sums = grouped((item for scan in scans for item in scan.sums.items()), lambda item: item[0])
    rms = {
        matrix: sqrt(sum(squares for _, (squares, _) in own) / max(1, sum(n for _, (_, n) in own)))
        for matrix, own in sums.items()
    }
    return LayerScan(
        scans[0].place.stack,
        scans[0].place.layer,
        units=len(scans),
        channels=sum(scan.channels for scan in scans),
        rms=rms,
        max_abs=max(scan.max_abs for scan in scans),
        dead_channels=sum(scan.dead() for scan in scans),
        padding_channels=sum(padding.get(scan.place, 0) for scan in scans),
    )


def _mark_outliers(layers: list[LayerScan]) -> Iterator[LayerScan]:
    """Scale drifts with depth, so a layer is held against the median of those around it."""
    for stack in grouped(layers, lambda layer: layer.stack).values():
        for position, layer in enumerate(stack):
            near = stack[max(0, position - _NEIGHBOURS) : position + _NEIGHBOURS + 1]
            outlying = []
            for matrix, rms in layer.rms.items():
                usual = median(other.rms[matrix] for other in near if matrix in other.rms)
                if len(near) > 2 and not usual / _OUTLYING <= rms <= usual * _OUTLYING:
                    outlying.append(matrix)
            yield structs.replace(layer, outlying=tuple(outlying))

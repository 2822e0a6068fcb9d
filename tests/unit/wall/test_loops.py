"""The loop search on a cylinder, where a loop's winding follows from its vertices' angles."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra

from atriumseg.mesh.edges import Edges
from atriumseg.mesh.surface import Surface
from atriumseg.wall.loops import TOLERANCE_MM, LoopSearch, find_cut
from helpers import DATA, ROOT, needs_data

ROW_COUNT, COLUMN_COUNT, RADIUS_MM = 12, 30, 5
ROWS, COLUMNS = np.divmod(np.arange(ROW_COUNT * COLUMN_COUNT), COLUMN_COUNT)
BAND = (ROWS > 0) & (ROWS < ROW_COUNT - 1)
STEP_MM = 2 * RADIUS_MM * np.sin(np.pi / COLUMN_COUNT)


def build_cylinder():
    ring = RADIUS_MM * np.exp(2j * np.pi * COLUMNS / COLUMN_COUNT)
    a = np.flatnonzero(ROWS < ROW_COUNT - 1)
    b = a - COLUMNS[a] + (COLUMNS[a] + 1) % COLUMN_COUNT
    triangles = np.hstack([[a, b, b + COLUMN_COUNT], [a, b + COLUMN_COUNT, a + COLUMN_COUNT]]).T
    return Edges(Surface(np.column_stack([ring.real, ring.imag, ROWS]), triangles))


def find_loop(scar, band=BAND):
    edges = build_cylinder()
    ends = ROWS == 0, ROWS == ROW_COUNT - 1
    return LoopSearch(edges, band, find_cut(edges, band, *ends), *ends).find_loop(scar)


def compute_min_gap_mm(scar):
    """Return the minimum gap by exhaustive search on three unrolled turns of the cylinder."""
    edges, count = build_cylinder(), len(scar)
    selected = BAND[edges.a] & BAND[edges.b]
    a, b = edges.a[selected], edges.b[selected]
    costs = edges.lengths_mm[selected] * (2.0 - scar[a] - scar[b]) / 2 + 1e-9
    turns = np.round((COLUMNS[a] - COLUMNS[b]) / COLUMN_COUNT).astype(int)
    starts, ends = (
        np.add.outer(count * np.arange(1, 4), x).ravel() for x in (a, b + count * turns)
    )
    graph = coo_array((np.tile(costs, 3), (starts, ends)), (5 * count, 5 * count))
    vertices = np.flatnonzero(BAND)
    distances = dijkstra(graph, False, vertices + 2 * count)
    return distances[np.arange(len(vertices)), vertices + 3 * count].min()


def test_ring_with_one_gap_has_its_length():
    scar = (abs(ROWS - 5) < 2) & (COLUMNS >= 7)
    loop = find_loop(scar)
    assert loop.measure_length_mm(~scar) == pytest.approx(7 * STEP_MM)
    assert loop.lengths_mm.sum() == pytest.approx(COLUMN_COUNT * STEP_MM)


def test_spiral_is_not_a_closed_ring():
    scar = abs(ROWS - 2 - 7 * COLUMNS / COLUMN_COUNT) < 1
    assert find_loop(scar).measure_length_mm(~scar) > 4


def test_interrupted_band_has_no_loop():
    assert find_loop(BAND, BAND & (COLUMNS != 11)) is None


@pytest.mark.parametrize("seed", range(12))
def test_random_scar_gives_closed_loop_with_minimum_gap(seed):
    noise = np.random.default_rng(seed).normal(size=(ROW_COUNT, COLUMN_COUNT))
    smooth = ndimage.gaussian_filter(noise, 0.5 + seed % 3 / 2, mode="wrap").ravel()
    scar = smooth > np.quantile(smooth, 0.5 + seed / 30)
    loop, edges = find_loop(scar), build_cylinder()
    following = np.roll(loop.vertices, -1)
    assert edges.are_adjacent(loop.vertices, following).all()
    column_steps = (COLUMNS[following] - COLUMNS[loop.vertices] + 1) % COLUMN_COUNT - 1
    assert abs(column_steps.sum()) == COLUMN_COUNT
    expected_mm = compute_min_gap_mm(scar)
    assert loop.measure_length_mm(~scar) == pytest.approx(expected_mm, abs=TOLERANCE_MM + 0.05)


@needs_data
def test_published_gap_lengths_are_reproduced(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    from scar_accuracy import REFERENCE_GAPS_MM, measure_reference_gaps

    measured = measure_reference_gaps(DATA / "gap_reference.npz")
    assert measured == pytest.approx(REFERENCE_GAPS_MM, abs=1.5)


def test_loop_that_a_handle_bypasses_is_not_separating():
    edges, scar = build_cylinder(), ROWS == 5
    ends = ROWS == 0, ROWS == ROW_COUNT - 1
    search = LoopSearch(edges, BAND, find_cut(edges, BAND, *ends), *ends)
    assert search.is_separating(loop := search.find_loop(scar))
    bypass = np.array([3, 3, 8]) * COLUMN_COUNT + (0, 1, 0)
    search.edges = Edges(
        Surface(edges.surface.points, np.vstack([edges.surface.triangles, bypass]))
    )
    assert not search.is_separating(loop)

"""Test atria, synthetic walls and the command line, for wall_accuracy.py and scar_accuracy.py."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from entry_point import create_parser
from nibabel.affines import apply_affine
from scipy import ndimage
from scipy.spatial import KDTree

from atriumseg.analysis.options import Options
from atriumseg.analysis.pipeline import analyse_segmentation
from atriumseg.analysis.segmentation import Segmentation
from atriumseg.analysis.wall_map import WallMap, map_wall, measure_wall
from atriumseg.datasets.cases import find_labelled_cases
from atriumseg.io.labels import align_to_grid, read_mask
from atriumseg.io.read import ScanSource, read_scan
from atriumseg.io.scan import Scan
from atriumseg.mesh.surface import Surface
from atriumseg.wall.blood import BloodPool
from atriumseg.wall.enhancement import select_wall_vertices
from atriumseg.wall.protocol import WallProtocol, parse_protocol

WALL_THICKNESS_MM = 2.0
SCAR_RATIO, HEALTHY_RATIO, BACKGROUND_RATIO = 1.6, 0.7, 0.5
# The challenge's scans were acquired at twice their stored voxel size.
ACQUIRED_SIGMA_VOXELS = 2 / 2.355


@dataclass(frozen=True)
class Atrium:
    """A scan, its boolean mask on the same grid, and the mask's labelled surface."""

    scan: Scan
    mask: np.ndarray
    surface: Surface

    @property
    def areas_mm2(self) -> np.ndarray:
        return np.asarray(self.surface.point_areas_mm2 * select_wall_vertices(self.surface))

    def compute_positions_mm(self) -> np.ndarray:
        """Return the LPS position (i, j, k, 3) of each voxel."""
        index = np.moveaxis(np.indices(self.scan.shape, np.float32), 0, -1)
        return np.asarray(apply_affine(self.scan.affine, index))

    def compute_outside_mm(self) -> np.ndarray:
        """Return each voxel's distance from the mask."""
        return np.asarray(ndimage.distance_transform_edt(~self.mask, self.scan.spacing_mm))

    def map_checked_wall(self, array: np.ndarray | None = None, **settings: Any) -> WallMap:
        """Map the wall of the scan or of `array`. `settings` are the options without `wall_`."""
        scan = self.scan if array is None else replace(self.scan, array=array)
        options = Options(
            wall_map=True, **{f"wall_{name}": value for name, value in settings.items()}
        )
        return map_wall(self.surface, scan, self.mask, None, options)

    def map_unchecked_wall(self, array: np.ndarray | None = None, **settings: Any) -> WallMap:
        """Return the measurements even where the intensity checks would withhold them."""
        scan = self.scan if array is None else replace(self.scan, array=array)
        return measure_wall(
            self.surface, scan, self.mask, parse_protocol(**settings) or WallProtocol(), None
        )


def read_atrium(image: ScanSource, label: Path) -> Atrium:
    scan = read_scan(image)
    mask = align_to_grid(read_mask(label), scan)
    return Atrium(
        scan,
        mask,
        analyse_segmentation("case", Segmentation(scan, mask), Options()).anatomical_surface,
    )


def read_atria(*directories: Path) -> Iterator[Atrium]:
    for directory in directories:
        for case in find_labelled_cases(directory):
            yield read_atrium(case.image, case.label)


def format_range(values: Any) -> str:
    """Return the median and the range of `values` as text, ignoring None and NaN."""
    if not np.size(values):
        return "no values"
    low, median, high = np.nanpercentile(np.array(values, float), [0, 50, 100])
    return f"median {median:.2f} ({low:.2f} to {high:.2f})"


def extract_blood_noise(atrium: Atrium) -> np.ndarray:
    """Return the largest cube of blood, minus its mean, mirrored to the scan's shape."""
    scan = atrium.scan
    depth = ndimage.distance_transform_edt(atrium.mask, scan.spacing_mm)
    centre = np.array(np.unravel_index(depth.argmax(), scan.shape))
    half_size = (depth.max() / np.sqrt(3) / scan.spacing_mm).astype(int)
    cube = tuple(map(slice, (centre - half_size).clip(min=0), centre + half_size, strict=True))
    positions_mm = atrium.compute_positions_mm()[cube]
    reference = BloodPool.from_scan(scan, atrium.mask, corrected=True).compute_reference_intensity(
        positions_mm.reshape(-1, 3)
    )
    noise = scan.array[cube] / reference.reshape(positions_mm.shape[:3])
    widths = [
        (0, scan_size - cube_size)
        for scan_size, cube_size in zip(scan.shape, noise.shape, strict=True)
    ]
    return np.pad(noise - noise.mean(), widths, "symmetric")


class WallPainter:
    """Builds synthetic scans from the mask of `atrium` and the noise of its blood."""

    def __init__(self, atrium: Atrium) -> None:
        self.mask, self.noise = atrium.mask, extract_blood_noise(atrium)
        self.wall = ~atrium.mask & (atrium.compute_outside_mm() <= WALL_THICKNESS_MM)
        positions_mm = apply_affine(atrium.scan.affine, np.argwhere(self.wall))
        self.nearest_vertices = KDTree(atrium.surface.points).query(positions_mm)[1]

    def paint_scar(
        self, scar: np.ndarray, sigma_voxels: float, ratio: float = SCAR_RATIO
    ) -> np.ndarray:
        """Return a scan with blood at 1, whose wall is enhanced at the vertex mask `scar`."""
        image = np.where(self.mask, 1, BACKGROUND_RATIO)
        image[self.wall] = np.where(scar[self.nearest_vertices], ratio, HEALTHY_RATIO)
        return np.asarray(ndimage.gaussian_filter(image, sigma_voxels) + self.noise)


def run_tests(tests: Mapping[str, Callable[[Path, Path], None]], description: str | None) -> None:
    """Run the `tests` that the command line names, or all of them, on its two directories."""
    parser = create_parser(description)
    parser.add_argument("data", type=Path)
    parser.add_argument("predictions", type=Path)
    parser.add_argument("tests", nargs="*", choices=list(tests))
    arguments = parser.parse_args()
    for name in arguments.tests or tests:
        tests[name](arguments.data, arguments.predictions)

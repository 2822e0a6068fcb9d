"""The image intensity ratio (IIR) of the wall, for LGE scans. Not clinically validated."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy import sparse

from atriumseg.geometry.filters import interpolate_trilinear
from atriumseg.io.parts import Part
from atriumseg.io.scan import Scan
from atriumseg.mesh.surface import Surface
from atriumseg.wall.blood import MARGIN_MM, BloodPool
from atriumseg.wall.diffusion import build_neighbour_weights, diffuse_profiles
from atriumseg.wall.enhancement import select_wall_vertices
from atriumseg.wall.profiles import (
    compute_depths_mm,
    compute_sample_coordinates,
    project_profiles,
)
from atriumseg.wall.protocol import EnhancementThreshold, WallProtocol

AXIS_DIRECTIONS = np.vstack([np.eye(3), -np.eye(3)])


@dataclass(frozen=True)
class ProfileSampler:
    """Samples the IIR of one scan with one protocol. `exclusion` is a mask on the scan's grid."""

    surface: Surface
    scan: Scan
    blood: BloodPool
    protocol: WallProtocol
    exclusion: np.ndarray | None = None

    @classmethod
    def from_scan(
        cls,
        surface: Surface,
        scan: Scan,
        mask: np.ndarray,
        protocol: WallProtocol,
        exclusion: np.ndarray | None,
    ) -> Self:
        """Return the sampler whose blood pool is measured within `mask`."""
        blood = BloodPool.from_scan(scan, mask, "shading" in protocol.corrections)
        return cls(surface, scan, blood, protocol, exclusion)

    @property
    def thresholds(self) -> list[EnhancementThreshold]:
        return self.protocol.build_thresholds(self.blood.relative_sd)

    def compute_coordinates(self, points_mm: np.ndarray, normals: np.ndarray) -> np.ndarray:
        """Return the voxel coordinates (3, n, depths) of the profiles at `points_mm` (n, 3)."""
        return compute_sample_coordinates(
            self.scan, points_mm, normals, compute_depths_mm(self.protocol)
        )

    @cached_property
    def wall_coordinates(self) -> np.ndarray:
        return self.compute_coordinates(self.surface.points, self.surface.normals)

    @cached_property
    def valid_vertices(self) -> np.ndarray:
        """Whether each vertex has all its samples inside the scan and outside `exclusion`."""
        coordinates = self.wall_coordinates[..., :-1]
        max_index = np.reshape(self.scan.shape, (3, 1, 1)) - 1
        end_samples = np.array([coordinates[..., 0], coordinates[..., -1]])
        is_invalid = ((end_samples < -0.5) | (end_samples > max_index[..., 0] + 0.5)).any(
            axis=(0, 1)
        )
        if self.exclusion is not None:
            is_invalid |= self.exclusion[
                tuple(coordinates.round().astype(int).clip(0, max_index))
            ].any(axis=1)
        return np.asarray(~is_invalid)

    @cached_property
    def counted_vertices(self) -> np.ndarray:
        """The mask of the valid wall vertices that the protocol does not omit."""
        counted = select_wall_vertices(self.surface) & self.valid_vertices
        if "appendage" in self.protocol.omitted:
            counted &= self.surface.point_data["part"] != Part.LAA
        return np.asarray(counted)

    @property
    def counted_areas_mm2(self) -> np.ndarray:
        return self.surface.point_areas_mm2 * self.counted_vertices

    @cached_property
    def neighbour_weights(self) -> sparse.csr_array:
        return build_neighbour_weights(self.surface, self.valid_vertices)

    def compute_profiles(
        self, points_mm: np.ndarray, coordinates: np.ndarray, neighbour_weights: sparse.csr_array
    ) -> np.ndarray:
        """Return the corrected ratios (n, depths) at the voxel `coordinates` (3, n, depths)."""
        reference = self.blood.compute_reference_intensity(points_mm).astype(np.float32)
        profiles = interpolate_trilinear(self.scan.array, coordinates) / reference[:, None]
        if "noise" not in self.protocol.corrections:
            return np.asarray(profiles)
        project = partial(project_profiles, protocol=self.protocol)
        return diffuse_profiles(profiles, neighbour_weights, self.blood.relative_sd, project)

    @cached_property
    def wall_profiles(self) -> np.ndarray:
        return self.compute_profiles(
            self.surface.points, self.wall_coordinates, self.neighbour_weights
        )

    @cached_property
    def wall_ratios(self) -> np.ndarray:
        """The IIR of every vertex."""
        return project_profiles(self.wall_profiles, self.protocol)

    def compute_blood_ratios(self, counted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the IIR of profiles translated into the blood pool, and their vertex indices.

        Only `counted` vertices whose translated samples are in the pool are used. Vertices move
        along the nearest of six axis directions, because an offset along the normals would shrink
        the surface and so reduce the effect of smoothing.
        """
        normals, (inner, outer) = self.surface.normals, self.protocol.depth_mm
        direction = (normals @ AXIS_DIRECTIONS.T).argmax(axis=1)
        shifted_mm = self.surface.points - (outer + 2 * MARGIN_MM) * AXIS_DIRECTIONS[direction]
        vertex_indices = np.flatnonzero(counted)
        for depth in np.linspace(inner, outer, 3):
            samples_mm = (shifted_mm + depth * normals).take(vertex_indices, axis=0)
            vertex_indices = vertex_indices[self.blood.contains(samples_mm)]
        shifted_mm, normals = shifted_mm[vertex_indices], normals[vertex_indices]
        profiles = self.compute_profiles(
            shifted_mm,
            self.compute_coordinates(shifted_mm, normals),
            self.neighbour_weights[vertex_indices][:, vertex_indices],
        )
        return project_profiles(profiles, self.protocol), vertex_indices

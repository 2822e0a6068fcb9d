"""Write a result's files."""

from pathlib import Path

import numpy as np

from atriumseg.analysis.options import Options
from atriumseg.analysis.result import Result
from atriumseg.geometry.image import compute_bounding_box
from atriumseg.io.labels import align_to_grid, read_mask
from atriumseg.io.scan import Volume
from atriumseg.io.series import Series
from atriumseg.io.write import LabelWriter, SegmentStyle
from atriumseg.mesh.formats import WRITERS, write_vtk
from atriumseg.report.view import build_view_script
from atriumseg.store.flat_map import write_flat_map
from atriumseg.store.mesh_exports import write_mesh_exports
from atriumseg.store.parts_file import write_parts
from atriumseg.store.record import EXCLUSION_NAMES
from atriumseg.store.record_schema import CaseRecord
from atriumseg.support.diagnostics import Code, Diagnostic
from atriumseg.support.files import write_bytes, write_text

# Lazy, because it imports Matplotlib.
lazy from atriumseg.report.surface_figure import build_caption, draw_surface_figure


def write_labels(directory: Path, result: Result) -> None:
    """Write the mask and the parts into `directory`."""
    writer = LabelWriter(result.reference, compute_bounding_box(result.mask))
    writer.write_mask(directory, result.mask)
    write_parts(directory, result.parts_in_box, writer)


def write_exclusion(directory: Path, source: Path, reference: Volume) -> None:
    """Copy the voxels of the exclusion mask `source`, so that later runs do not need its path."""
    excluded = align_to_grid(read_mask(source), reference)
    box = compute_bounding_box(excluded) if excluded.any() else (slice(0, 1),) * 3
    styles = {1: SegmentStyle("excluded", "Excluded from the wall map", "#808080")}
    path = directory / Path(EXCLUSION_NAMES[0]).stem
    LabelWriter(reference, box).write(path, excluded[box].astype(np.uint8), styles)


def write_surfaces(directory: Path, result: Result, options: Options) -> None:
    """Write each surface in every format of `options`, under each distinct affine."""
    reference, surfaces = (
        result.reference,
        {"surface": result.surface, "surface_open": result.open_surface},
    )
    if not np.allclose(result.affine, reference.affine, atol=1e-4):
        surfaces["surface_anatomical"] = result.anatomical_surface
        surfaces["surface_open_anatomical"] = result.anatomical_open_surface
    for stem, surface in surfaces.items():
        for name in set(options.formats) & set(WRITERS):
            if surface:
                WRITERS[name](directory / f"{stem}.{name}", surface)
    if not np.allclose(result.affine, reference.header_affine, atol=1e-4):
        write_vtk(
            directory / "surface_on_input.vtk", result.transform_surface(reference.header_affine)
        )
    write_mesh_exports(directory, result, options)


def get_algorithm_type(record: CaseRecord) -> str:
    """Return DICOM's term for how the mask of `record` was made."""
    if record.model:
        return "AUTOMATIC"
    return "SEMIAUTOMATIC" if record.corrected_model else "MANUAL"


def write_case_files(
    directory: Path, result: Result, options: Options, record: CaseRecord
) -> Result:
    """Return the result with a diagnostic for anything that could not be written.

    `record` supplies the provenance and the wall protocol, which a reused result lacks.
    """
    reference = result.reference
    write_labels(directory, result)
    write_surfaces(directory, result, options)
    write_flat_map(directory, result.anatomical_surface, record)
    view = build_view_script(
        reference,
        result.mask,
        result.anatomical_surface,
        result.parts_in_box,
        result.max_uncertainty_mm,
        result.calipers_mm,
    )
    write_text(directory / "view.js", view)
    if "png" in options.formats:
        caption = build_caption(result.diagnostics, record.wall_method)
        figure = draw_surface_figure(result.anatomical_surface, caption)
        write_bytes(directory / "surface.png", figure)
    if "dicom-seg" in options.formats:
        if not isinstance(reference.source_metadata, Series):
            return result.add_diagnostics([Diagnostic.from_code(Code.DICOM_SEG_NO_SERIES)])
        from atriumseg.io.dicom_seg import write_dicom_seg  # highdicom is slow to import

        try:
            write_dicom_seg(
                directory / "mask.dcm",
                result.mask,
                reference.source_metadata,
                get_algorithm_type(record),
            )
        except AttributeError, KeyError, TypeError, ValueError:  # these may quote a tag's value
            (directory / "mask.dcm").unlink(missing_ok=True)
            return result.add_diagnostics([Diagnostic.from_code(Code.DICOM_SEG_INVALID_TAG)])
    return result

"""DICOM series for the tests, written by pydicom."""

import numpy as np
import pydicom
from nibabel.affines import apply_affine, voxel_sizes
from pydicom import uid
lazy import highdicom

from atriumseg.datasets.cases import find_scans
from atriumseg.io.read import read_scan
from helpers import make_affine

IDENTIFIERS = {
    "PatientName": "Doe^Jane",
    "PatientID": "MRN77123",
    "PatientBirthDate": "19610203",
    "StudyDate": "20240506",
}
STUDY, FRAME_OF_REFERENCE = uid.generate_uid(), uid.generate_uid()
ARRAY = np.random.default_rng(0).integers(0, 900, (40, 30, 12)).astype(np.uint16)
OBLIQUE = make_affine((1.5, 1.25, 3), degrees=(20, 10, 30))
VENDORS = ("ge", "ge_two_volumes", "philips_two_volumes", "siemens_enhanced")
REAL_SERIES = ("whole/dicom", *(f"vendors/{name}" for name in VENDORS))


LGE_TAGS = {
    "MRAcquisitionType": "3D",
    "ScanningSequence": ["GR", "IR"],
    "InversionTime": 300,
    "ImageType": ["ORIGINAL", "PRIMARY", "M", "ND"],
}


def build_dataset(**tags):
    dataset = pydicom.Dataset()
    dataset.update(tags)
    return dataset


def round_values(values):
    return [round(float(value), 7) for value in np.ravel(values)]


def build_geometry_tags(affine, k):
    """Return the position, orientation and pixel size tags of slice `k` of `affine`."""
    spacing = voxel_sizes(affine)
    return (
        {"ImagePositionPatient": round_values(apply_affine(affine, (0, 0, k)))},
        {"ImageOrientationPatient": round_values((affine[:3, :2] / spacing[:2]).T)},
        {"PixelSpacing": round_values(spacing[1::-1]), "SliceThickness": 7},
    )


def write_file(path, pixels, series_uid, sop_class=uid.MRImageStorage, **tags):
    image = build_dataset(
        SOPClassUID=sop_class,
        StudyInstanceUID=STUDY,
        SeriesInstanceUID=series_uid,
        Modality="MR",
        FrameOfReferenceUID=FRAME_OF_REFERENCE,
        **IDENTIFIERS,
    )
    image.update(tags)
    image.set_pixel_data(np.ascontiguousarray(pixels.T, np.uint16), "MONOCHROME2", 16)
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save_as(path, enforce_file_format=True)
    return path


def write_series(directory, array, affine, series_uid=None, **tags):
    """Write one file per slice, with shuffled names and no extension, and return the paths."""
    series_uid, names = series_uid or uid.generate_uid(), np.random.default_rng().permutation(10**5)
    return [
        write_file(
            directory / f"IM{names[k]}{uid.generate_uid()[-5:]}",
            array[..., k],
            series_uid,
            **position,
            **orientation,
            **pixel_measures,
            **tags,
        )
        for k in range(array.shape[2])
        for position, orientation, pixel_measures in [build_geometry_tags(affine, k)]
    ]


def write_enhanced(directory, array, affine):
    """Write one multi-frame file with shuffled frames, and return its path in a list."""
    order = np.random.default_rng(0).permutation(array.shape[2])
    _, orientation, pixel_measures = build_geometry_tags(affine, 0)
    shared = build_dataset(
        PlaneOrientationSequence=[build_dataset(**orientation)],
        PixelMeasuresSequence=[build_dataset(**pixel_measures)],
    )
    frames = [
        build_dataset(PlanePositionSequence=[build_dataset(**build_geometry_tags(affine, k)[0])])
        for k in order
    ]
    groups = {
        "SharedFunctionalGroupsSequence": [shared],
        "PerFrameFunctionalGroupsSequence": frames,
    }
    return [
        write_file(
            directory / "IM1",
            array[..., order],
            uid.generate_uid(),
            uid.EnhancedMRImageStorage,
            **groups,
        )
    ]


def read_single_scan(directory):
    (series,) = find_scans(directory)
    return read_scan(series)


def read_scans(directory):
    return [read_scan(series) for series in find_scans(directory)]


def edit_tags(paths, **tags):
    """Set `tags` in `paths`. None removes a tag; a callable maps a file's index to its value."""
    with pydicom.config.disable_value_validation():
        for k, path in enumerate(paths):
            image = pydicom.dcmread(path)
            for keyword, value in tags.items():
                if value is None:
                    image.pop(keyword, None)
                else:
                    setattr(image, keyword, value(k) if callable(value) else value)
            image.save_as(path)
    return paths


def write_seg(path, source_paths, layers, segmentation_type="BINARY", **options):
    """Write the masks `layers` by segment name as a SEG of `source_paths`, with highdicom."""
    sources = [pydicom.dcmread(source_path) for source_path in source_paths]
    for source in sources:
        source.update(dict.fromkeys(("PatientSex", "AccessionNumber", "StudyID", "StudyTime"), ""))
    code = highdicom.sr.CodedConcept("82471001", "SCT", "Left atrium")
    segments = [
        highdicom.seg.SegmentDescription(number, name, code, code, "MANUAL")
        for number, name in enumerate(layers, 1)
    ]
    pixels = np.stack([layer.T for layer in layers.values()], axis=-1)
    uids = highdicom.UID(), 2, highdicom.UID(), 1
    seg = highdicom.seg.Segmentation(
        sources, pixels, segmentation_type, segments, *uids, "test", "test", "0", "0", **options
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    seg.save_as(path)
    return path


def write_volumes(directory, affine, volumes):
    """Write (array, type, slope, intercept) `volumes` as one file with per-frame geometry."""
    frames = [
        build_dataset(
            PlanePositionSequence=[build_dataset(**position)],
            PlaneOrientationSequence=[build_dataset(**orientation)],
            PixelMeasuresSequence=[build_dataset(**pixel_measures)],
            MRImageFrameTypeSequence=[
                build_dataset(FrameType=["ORIGINAL", "PRIMARY", image_type, "NONE"])
            ],
            PixelValueTransformationSequence=[
                build_dataset(RescaleSlope=slope, RescaleIntercept=intercept)
            ],
        )
        for array, image_type, slope, intercept in volumes
        for k in range(array.shape[2])
        for position, orientation, pixel_measures in [build_geometry_tags(affine, k)]
    ]
    path = write_file(
        directory / f"IM{uid.generate_uid()[-9:]}",
        np.concatenate([volume[0] for volume in volumes], axis=2),
        uid.generate_uid(),
        uid.EnhancedMRImageStorage,
        PerFrameFunctionalGroupsSequence=frames,
    )
    return [path]

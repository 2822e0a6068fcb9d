"""DICOMDIR files, zipped exports, .hdr/.img pairs and files or series with several volumes."""

import gzip
import pickle
import zipfile

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.fileset import FileSet

from atriumseg.datasets.cases import find_scans, name_scans
from atriumseg.io import archive
from atriumseg.io.read import hash_source, read_scan
from atriumseg.support.errors import AtriumsegError, UsageError
from dicom_files import ARRAY, OBLIQUE, read_scans, read_single_scan, write_series
from helpers import LPS_TO_RAS, write_image


def write_zip(path, files, prefix="", method=zipfile.ZIP_DEFLATED):
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w", method) as file:
        for member in files:
            file.writestr(prefix + member.name, member.read_bytes())
    return path


@pytest.fixture(scope="module")
def slices(tmp_path_factory):
    return write_series(tmp_path_factory.mktemp("slices"), ARRAY, OBLIQUE)


@pytest.mark.parametrize("is_lower_case", [False, True])
def test_dicomdir_gives_only_its_own_files(tmp_path, slices, is_lower_case):
    file_set = FileSet()
    for number, path in enumerate(slices, 1):
        dataset = pydicom.dcmread(path)
        dataset.update(
            {"StudyTime": "09", "StudyID": "1", "SeriesNumber": 1, "InstanceNumber": number}
        )
        file_set.add(dataset)
    file_set.write(tmp_path)
    for path in sorted(tmp_path.rglob("*"), reverse=True) if is_lower_case else ():
        path.rename(path.with_name(path.name.lower()))
    write_series(tmp_path / "unlisted", ARRAY // 2, OBLIQUE)
    scan = read_single_scan(tmp_path / ("dicomdir" if is_lower_case else "DICOMDIR"))
    assert np.array_equal(scan.array, ARRAY)


def test_damaged_dicomdir_is_usage_error(tmp_path):
    (tmp_path / "DICOMDIR").write_text("damaged")
    with pytest.raises(UsageError, match="DICOMDIR"):
        find_scans(tmp_path / "DICOMDIR")


@pytest.mark.parametrize("prefix", ["", "study/1/", "../", "study\\1\\"])
def test_zip_equals_its_extraction_and_writes_nothing(tmp_path, slices, prefix):
    path = write_zip(tmp_path / "in/study.ZIP", slices, prefix)
    (extracted,) = find_scans(slices[0].parent)
    for inputs in (path, path.parent, [path, slices[0].parent]):
        (series,) = pickle.loads(pickle.dumps(find_scans(inputs)))
        assert np.array_equal(read_scan(series).array, ARRAY)
        assert (series.name, hash_source(series)) == (extracted.name, hash_source(extracted))
    assert sorted(tmp_path.rglob("*")) == [path.parent, path]


@pytest.mark.parametrize(
    "defect", ["MAX_MEMBERS", "MAX_MEMBER_BYTES", "MAX_TOTAL_BYTES", "method", "truncated", "flag"]
)
def test_unusable_zip_is_rejected_or_logged(tmp_path, slices, monkeypatch, caplog, defect):
    method = zipfile.ZIP_BZIP2 if defect == "method" else zipfile.ZIP_DEFLATED
    path = write_zip(tmp_path / "Doe.zip", slices, method=method)
    content = bytearray(path.read_bytes())
    if defect.startswith("MAX"):
        monkeypatch.setattr(archive, defect, 5)
    elif defect == "flag":  # the encryption bit of the first entry in the central directory
        content[content.index(b"PK\1\2") + 8] |= 1
    path.write_bytes(content[:-200] if defect == "truncated" else content)
    with pytest.raises(UsageError, match=r"Doe\.zip: it"):
        find_scans(path)
    assert len(find_scans([tmp_path, slices[0].parent])) == 1
    assert [record.levelname for record in caplog.records if "zip" in record.message] == ["WARNING"]
    assert "Doe" not in caplog.text


def test_zip_member_with_wrong_checksum_is_not_read(tmp_path):
    slices = write_series(tmp_path / "slices", np.tile(ARRAY, (3, 3, 1)), OBLIQUE)
    path = write_zip(tmp_path / "a.zip", slices, method=zipfile.ZIP_STORED)
    content = bytearray(path.read_bytes())
    content[content.index(slices[5].read_bytes()) + 15000] ^= 1
    path.write_bytes(content)
    with pytest.raises(AtriumsegError, match="slice 6 can't be read"):
        read_single_scan(path)


def test_single_slice_gets_a_hint(tmp_path, slices, caplog):
    with pytest.raises(UsageError, match="give the directory"):
        find_scans(slices[3])
    caplog.set_level("INFO")
    caplog.clear()
    assert len(find_scans(slices)) == 1
    assert not caplog.records
    assert len(find_scans([slices[3], write_image(tmp_path / "a.nrrd", ARRAY, OBLIQUE)])) == 1
    assert "give the directory" in caplog.text


@pytest.mark.parametrize("keyword", ["TriggerTime", "EchoTime"])
def test_two_volumes_are_separated_by_time(tmp_path, keyword):
    for divisor in (1, 2):
        write_series(tmp_path, ARRAY // divisor, OBLIQUE, "1.2.3", **{keyword: 10 * divisor})
    scans = read_scans(tmp_path)
    assert len({scan.name for scan in scans}) == 2
    for scan in scans:
        acquisition = scan.source_metadata.acquisition
        time_ms = acquisition.trigger_time_ms or acquisition.echo_time_ms
        assert np.array_equal(scan.array, ARRAY // (time_ms // 10))


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz"])
def test_nifti_of_a_few_volumes_gives_one_case_each(tmp_path, suffix):
    write_image(tmp_path / f"a{suffix}", np.stack([ARRAY, ARRAY // 2], axis=3), OBLIQUE)
    cases = name_scans(find_scans(tmp_path))
    assert [case.name for case in cases] == ["a_volume1", "a_volume2"]
    for divisor, case in enumerate(cases, 1):
        assert np.array_equal((scan := read_scan(case.image)).array, ARRAY // divisor)
        assert scan.affine == pytest.approx(OBLIQUE, abs=1e-4)
    write_image(tmp_path / f"a{suffix}", np.stack([ARRAY] * 5, axis=3), OBLIQUE)
    with pytest.raises(AtriumsegError, match="holds 5 volumes"):
        read_single_scan(tmp_path)


@pytest.mark.parametrize("data_name", ["a.img", "a.IMG", "a.img.gz"])
@pytest.mark.parametrize("image_class", [nibabel.Nifti1Pair, nibabel.Nifti2Pair])
def test_nifti_pair(tmp_path, image_class, data_name):
    nibabel.save(image_class(ARRAY, LPS_TO_RAS @ OBLIQUE), tmp_path / "a.hdr")
    data = (tmp_path / "a.img").rename(tmp_path / data_name)
    encode = gzip.compress if data_name.endswith(".gz") else bytes
    data.write_bytes(encode(data.read_bytes()))
    for inputs in (tmp_path, data, [data, tmp_path / "a.hdr"]):
        assert np.array_equal((scan := read_single_scan(inputs)).array, ARRAY)
        assert scan.affine == pytest.approx(OBLIQUE, abs=1e-4)
    original_hash = hash_source(tmp_path / "a.hdr")
    data.write_bytes(encode((ARRAY // 2).tobytes("F")))
    assert hash_source(tmp_path / "a.hdr") != original_hash
    data.unlink()
    with pytest.raises(AtriumsegError, match=r"data file .* is missing"):
        read_single_scan(tmp_path)


def test_analyze_pair_has_the_geometry_of_itk(tmp_path):
    image = nibabel.AnalyzeImage(ARRAY.astype("i2"), np.diag([-1.5, 2, 3, 1]))
    nibabel.save(image, tmp_path / "a.hdr")
    scan, expected = read_single_scan(tmp_path), sitk.ReadImage(tmp_path / "a.hdr")
    assert np.array_equal(scan.array, ARRAY)
    assert scan.end_mm == pytest.approx(expected.TransformIndexToPhysicalPoint((39, 29, 11)))
    assert scan.spacing_mm == pytest.approx([1.5, 2, 3])

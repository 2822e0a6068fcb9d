"""A methods paragraph for a paper, from the settings that the cases' records store."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from atriumseg.report.measurements import Record
from atriumseg.support.diagnostics import join_all
from atriumseg.wall.protocol import WallProtocol

NETWORK_REFERENCE = (
    "Du et al., Int J Comput Assist Radiol Surg 2020, doi:10.1007/s11548-020-02128-9"
)
SEGMENTS_REFERENCE = "Althoff et al., Europace 2025, doi:10.1093/europace/euaf134"
LIBRARY_TITLES = {
    "python": "Python",
    "torch": "PyTorch",
    "monai": "MONAI",
    "numpy": "NumPy",
    "scipy": "SciPy",
    "vtk": "VTK",
}
PROJECTION_TITLES = {"max": "maximum"}
CORRECTION_TITLES = {
    "shading": "bias field correction",
    "noise": "edge-preserving denoising along the wall",
    "neighbours": "suppression of adjacent tissue",
}
HASH_LENGTH = 12


def format_count(count: int, noun: str = "case") -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def join_distinct(values: Iterable[str]) -> str:
    return join_all(sorted(set(values)))


def describe_groups(
    records: Sequence[Record], describe: Callable[[Record], str | None]
) -> Iterator[str]:
    """Yield a sentence for each distinct clause of `describe`, with its count unless universal."""
    for clause, count in Counter(filter(None, map(describe, records))).most_common():
        if count == len(records):
            yield f"{clause[0].upper()}{clause[1:]}."
        else:
            yield f"In {format_count(count)}, {clause}."


def describe_software(records: Sequence[Record], failed_count: int) -> Iterator[str]:
    releases = [record["atriumseg_version"] for record in records if "atriumseg_version" in record]
    software = f"atriumseg {join_distinct(releases)}" if releases else "atriumseg"
    yield f"The left atrium was analysed in {format_count(len(records))} with {software}."
    if failed_count:
        yield f"Processing failed in {format_count(failed_count, 'further case')}."


def describe_hardware(inference: Record) -> str:
    device = {"cpu": "a CPU", "cuda": "a GPU"}.get(inference["device"], inference["device"])
    name = f" ({inference['device_name']})" if inference.get("device_name") else ""
    return f", on {device}{name} in {inference['precision']} precision"


def describe_mask(record: Record) -> str:
    """Return the mask's source. Custom weights may be a baseline's, and get no attribution."""
    if not (model := record.get("model") or record.get("corrected_model")):
        return "the mask was supplied by the user"
    if (version := model.get("version", "custom")) == "custom":
        network = "a convolutional network with custom weights"
    else:
        network = (
            f"a convolutional network adapted from that of {NETWORK_REFERENCE}, "
            f"with the weights of release {version}"
        )
    weights_hash = f" (SHA-256 {model['sha256'][:HASH_LENGTH]})" if "sha256" in model else ""
    hardware = describe_hardware(record["inference"]) if "inference" in record else ""
    return f"the atrium was segmented by {network}{weights_hash}{hardware}"


def describe_correction(record: Record) -> str | None:
    is_corrected = record.get("corrected_model") and not record.get("model")
    return "the predicted mask was corrected by the user" if is_corrected else None


def describe_geometry(record: Record) -> str | None:
    is_overridden = record.get("header_overruled")
    return "the header's voxel size or orientation was overridden" if is_overridden else None


def describe_surface(record: Record) -> str:
    clause = "the surface was extracted by marching cubes and smoothed with a windowed-sinc filter"
    if edge_length_mm := record.get("edge_length_mm"):
        clause += f", and after measurement was remeshed to an edge length of {edge_length_mm:g} mm"
    return clause


def describe_parts(record: Record) -> str | None:
    if "body_volume_ml" not in record:
        return None
    source = "by the user" if record.get("users_parts") else "automatically"
    return f"the pulmonary veins and the appendage were separated from the body {source}"


def describe_wall(record: Record) -> str | None:
    if "wall_rule" not in record:
        method = record.get("wall_method")
        return method and f"the wall was mapped by an earlier method ({method})"
    protocol = WallProtocol.from_record(record["wall_rule"])
    inner_mm, outer_mm = protocol.depth_mm
    corrections = [CORRECTION_TITLES.get(name, name) for name in protocol.corrections]
    thresholds = f"ratios of {join_all([f'{ratio:g}' for ratio in protocol.thresholds])}"
    if protocol.sd:
        sd_counts = join_all([f"{count:g}" for count in protocol.sd])
        thresholds += f", and above the blood pool's mean plus {sd_counts} standard deviations"
    omitted = join_all([f"the {name}" for name in ("veins", *protocol.omitted, "mitral valve")])
    return (
        "the wall's image intensity ratio was the "
        f"{PROJECTION_TITLES.get(protocol.projection, protocol.projection)} intensity from "
        f"{inner_mm:g} to {outer_mm:g} mm along the outward surface normal, divided by the blood "
        f"pool's mean, {f'after {join_all(corrections)}' if corrections else 'uncorrected'}; "
        f"enhancement was the percentage of the wall's area, without {omitted}, above {thresholds}"
    )


def describe_scar(record: Record) -> str | None:
    if record.get("scar_percent") is None:
        return None
    return (
        "scar was thresholded in each scan against its anterior, lateral and inferior wall and "
        "its appendage, and gaps were measured along the loop around each side's veins that had "
        "the least length outside scar, after Nuñez-Garcia et al. (2019)"
    )


def describe_exclusion(record: Record) -> str | None:
    is_excluded = record.get("exclusion_mask") and "wall_method" in record
    return "a region that the user supplied was excluded from the wall" if is_excluded else None


def describe_withheld_wall(record: Record) -> str | None:
    is_withheld = "wall_rule" in record and record.get("mean_iir") is None
    return "a failed check left the enhancement unmeasured" if is_withheld else None


def describe_definitions(records: Sequence[Record]) -> Iterator[str]:
    if any("body_volume_ml" in record for record in records):
        yield "The total volume includes the veins and the appendage, and the body's excludes them."
    if any(record.get("wall_segments") for record in records):
        yield f"The wall was divided into eight segments after {SEGMENTS_REFERENCE}."


def describe_review(records: Sequence[Record]) -> Iterator[str]:
    """Yield the counts of flagged and reviewed `records`. Outdated verdicts are not counted."""
    flagged_count = sum(record["status"] == "check" for record in records)
    yield f"Automatic checks flagged {format_count(flagged_count) if flagged_count else 'no case'}."
    verdicts = Counter(record.get("verdict") for record in records)
    if reviewed_count := verdicts["accept"] + verdicts["reject"]:
        yield (
            f"Visual review of {format_count(reviewed_count)} accepted {verdicts['accept']} "
            f"and rejected {verdicts['reject']}."
        )


def describe_environment(records: Sequence[Record]) -> Iterator[str]:
    environments = [*records, *(record["inference"] for record in records if "inference" in record)]
    versions = defaultdict(list)
    for environment in environments:
        for name, version in environment.get("libraries", {}).items():
            versions[name].append(version)
    libraries = [
        f"{title} {'/'.join(sorted(set(versions[name])))}"
        for name, title in LIBRARY_TITLES.items()
        if name in versions
    ]
    if not (dates := sorted({item["date"] for item in environments if "date" in item})):
        return
    period = f"on {dates[0]}" if len(dates) == 1 else f"between {dates[0]} and {dates[-1]}"
    sentence = f"Processing ran {period}{f' with {join_all(libraries)}' if libraries else ''}"
    if unknown_count := sum("date" not in record for record in records):
        sentence += f"; {format_count(unknown_count)} had no record of this"
    yield f"{sentence}."


# Each returns a lower-case clause about one case, or None if it has nothing to state.
CASE_DESCRIBERS = (
    describe_mask,
    describe_correction,
    describe_geometry,
    describe_surface,
    describe_parts,
    describe_wall,
    describe_scar,
    describe_exclusion,
    describe_withheld_wall,
)


def build_methods_paragraph(records: Sequence[Record]) -> str:
    """Return plain text that names no case, or "" if none of `records` has a result.

    Where cases differ in a setting, each value is stated with its number of cases.
    """
    results = [record for record in records if record["status"] != "failed"]
    if not results:
        return ""
    sentences = [*describe_software(results, len(records) - len(results))]
    for describe in CASE_DESCRIBERS:
        sentences += describe_groups(results, describe)
    for describe_all in (describe_definitions, describe_review, describe_environment):
        sentences += describe_all(results)
    return " ".join(sentences)

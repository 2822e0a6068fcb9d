"""The titles and colours of the report's regions, indexed by label."""

from typing import Any

from atriumseg.anatomy.names import VEINS, Segment
from atriumseg.io.parts import Part

GREY = "#b9bec5"
SHORT_TITLES = {Part.BODY: "", Part.ACCESSORY_VEIN: "Vein"}
# Mostly Paul Tol's light scheme. Borders and labels also distinguish the segments.
SEGMENT_STYLES = {
    Segment.NONE: ("Veins and mitral valve", GREY),
    Segment.LEFT_ANTRUM: ("Left antrum", "#77aadd"),
    Segment.RIGHT_ANTRUM: ("Right antrum", "#ee8866"),
    Segment.POSTERIOR: ("Posterior", "#eedd88"),
    Segment.ANTERIOR: ("Anterior", "#ffaabb"),
    Segment.APPENDAGE: ("Appendage", "#44bb99"),
    Segment.LATERAL: ("Lateral", "#aaaa00"),
    Segment.INFERIOR: ("Inferior", "#99ddff"),
    Segment.SEPTAL: ("Septal", "#b59ad6"),
}
WALL, SCAR = ("Wall", "#ecdfd0"), ("Scar", "#bb3328")
# By value of the point data `loop`. The colours differ in luminance as well as hue.
LOOP_STYLES = {1: ("Loop in scar", "#1a1a1a"), 2: ("Gap", "#00b8ff")}
# The slices' contours replace these fill colours, which have too little contrast with a scan.
OUTLINE_COLOURS = {Part.BODY.colour: "#ff5a6e", WALL[1]: "#c2a83e", LOOP_STYLES[1][1]: SCAR[1]}


def build_region_style(title: str, short_title: str, colour: str) -> dict[str, str]:
    """`title` appears in the legend, and `short_title` in the panels."""
    outline = OUTLINE_COLOURS.get(colour, colour)
    return {"title": title, "shortTitle": short_title, "colour": colour, "outline": outline}


REGIONS: dict[str, Any] = {
    "parts": [
        build_region_style(part.title, SHORT_TITLES.get(part, part.name), part.colour)
        | {"isWall": part not in VEINS}
        for part in Part
    ],
    # Format 1 of view.js distinguishes only the body from the other parts.
    "unnamed": [
        build_region_style(Part.BODY.title, "", Part.BODY.colour),
        build_region_style("Veins and appendage", "", "#6f9bc9"),
    ],
    "mitral": build_region_style("Mitral valve", "Mitral", "#8f86a8"),
    "segments": [
        build_region_style(title, title if segment else "", colour)
        for segment, (title, colour) in SEGMENT_STYLES.items()
    ],
    "unassigned": build_region_style("Wall with no segment found", "", "#6b7480"),
    "scar": [
        build_region_style(title, "", colour)
        for title, colour in (WALL, SCAR, *LOOP_STYLES.values())
    ],
    "notCounted": build_region_style("Not counted", "", GREY),
}

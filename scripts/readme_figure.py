"""Draw the README's figure: one case's scar and gaps, with no image data.

atriumseg segment SCAN -o out --wall-map --edge-length 0.4
python scripts/readme_figure.py out/CASE docs/atrium.png
"""

import io
from pathlib import Path

from entry_point import run_main
from PIL import Image

import atriumseg
from atriumseg.report.surface_colourings import colour_by_scar
from atriumseg.report.surface_figure import STANDARD_VIEWS, draw_surface_figure

DPI, COLOUR_COUNT = 220, 256


def main(case_directory: Path, output_path: Path) -> None:
    surface = atriumseg.load(case_directory).anatomical_surface
    content = draw_surface_figure(surface, "", [colour_by_scar(surface)], STANDARD_VIEWS[:1], DPI)
    image = Image.open(io.BytesIO(content))
    palette_image = image.quantize(COLOUR_COUNT, Image.Quantize.MAXCOVERAGE, kmeans=1)
    palette_image.save(output_path, optimize=True)


if __name__ == "__main__":
    run_main(main, __doc__)

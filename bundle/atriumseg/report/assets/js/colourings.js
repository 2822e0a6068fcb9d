// Colourings of the surface and of its contours. `build` returns, per vertex, a `colour` index into its `palette`,
// and an index into its `regions` for borders and labels.
"use strict";
const GAP_LABEL = 2, FADED_RGB = [226, 229, 233], FADED_FRACTION = 0.75;

const parseHexColour = (hex) => [1, 3, 5].map((offset) => parseInt(hex.slice(offset, offset + 2), 16));
const mixColours = (start, end, fraction) => start.map((level, channel) => Math.round(level + fraction * (end[channel] - level)));

function colourByRegion(region, regions) {
  const [palette, outlinePalette] = ["colour", "outline"].map((key) => regions.map((style) => parseHexColour(style[key])));
  return { region, regions, colour: region, palette, outlinePalette, legendRegions: regions };
}

function labelParts({ mesh, parts }) {
  return { region: mesh.part.map((part, vertex) => (mesh.mitral?.[vertex] ? parts.length : part)), regions: [...parts, DATA.regions.mitral] };
}

// Return the parts, with the body divided into its segments. These have borders but no labels.
function labelPartsAndSegments(view) {
  const { region, regions } = labelParts(view), { segment } = view.mesh;
  return { region: region.map((label, vertex) => label || (segment?.[vertex] ? regions.length + segment[vertex] : 0)), regions };
}

// Return the point data `loop`, widened by one triangle so that it is a continuous band.
function widenLoops({ loop, triangles: [first, second, third] }) {
  const widened = loop.slice();
  for (let t = 0; t < first.length; t++) {
    const label = Math.max(loop[first[t]], loop[second[t]], loop[third[t]]);
    if (label) for (const vertex of [first[t], second[t], third[t]]) widened[vertex] ||= label;
  }
  return widened;
}

const COLOURINGS = {
  parts: {
    isAvailable: () => true,
    build(view) {
      const { region, regions } = labelParts(view);
      return colourByRegion(region, regions);
    },
  },

  segments: {
    isAvailable: ({ segment }) => segment?.some(Boolean),
    build(view) {
      const { segments, unassigned } = DATA.regions, { region, regions } = labelParts(view);
      const isWall = (vertex) => regions[region[vertex]].isWall;
      return colourByRegion(view.mesh.segment.map((label, vertex) => label || (isWall(vertex) ? segments.length : 0)), [...segments, unassigned]);
    },
  },

  // `mesh.iir` is in thousandths, with 0 for excluded vertices.
  wall: {
    isAvailable: ({ iir }) => iir,
    build(view) {
      const lastIndex = RATIO_SCALE.palette.length - 1;
      return { ...labelPartsAndSegments(view), colour: view.mesh.iir.map((ratio) => Math.min(ratio, lastIndex)), palette: RATIO_SCALE.palette };
    },
  },

  // The styles are those of wall, scar, the labels of `mesh.loop`, and excluded vertices. Scar is also mapped on the veins' sleeves.
  scar: {
    isAvailable: ({ scar }) => scar,
    build(view) {
      const { mesh } = view, styles = [...DATA.regions.scar, DATA.regions.notCounted], loop = mesh.loop && widenLoops(mesh);
      const colour = mesh.scar.map((isScar, vertex) => (loop?.[vertex] ? 1 + loop[vertex] : isScar || (mesh.iir[vertex] || mesh.sleeve?.[vertex] ? 0 : styles.length - 1)));
      return { ...colourByRegion(colour, styles), ...labelPartsAndSegments(view) };
    },
  },
};

const listColourings = ({ mesh }) => Object.keys(COLOURINGS).filter((name) => COLOURINGS[name].isAvailable(mesh));

// Return `colouring` with every vertex outside the segment `label` faded.
function highlightSegment(colouring, segment, label) {
  const { colour, palette, outlinePalette = palette } = colouring;
  const fadedPalette = [...palette, ...palette.map((rgb) => mixColours(rgb, FADED_RGB, FADED_FRACTION))];
  // On a slice, a pale contour would look like enhanced wall, so it is translucent instead.
  const fadedOutlines = [...outlinePalette, ...outlinePalette.map((rgb) => [...rgb, 1 - FADED_FRACTION])];
  const fadedColour = Uint32Array.from(colour, (index, vertex) => (segment[vertex] === label ? index : index + palette.length));
  return { ...colouring, colour: fadedColour, palette: fadedPalette, outlinePalette: fadedOutlines };
}

// The flat map's colour scale, from Python's [ratio, colour] stops. `palette` is indexed by thousandths.
const RATIO_SCALE = (() => {
  const stops = DATA.ratioScale.map(([ratio, hex]) => ({ ratio, rgb: parseHexColour(hex) })), [low, high] = [stops[0].ratio, stops.at(-1).ratio];
  const getColour = (ratio) => {
    const index = Math.max(stops.findIndex((stop) => stop.ratio >= Math.min(ratio, high)), 1), [from, to] = stops.slice(index - 1);
    return mixColours(from.rgb, to.rgb, clamp((ratio - from.ratio) / (to.ratio - from.ratio), 0, 1));
  };
  const palette = Array.from({ length: 1000 * high + 1 }, (_, i) => (i ? getColour(i / 1000) : parseHexColour(DATA.regions.notCounted.colour)));
  return { low, high, palette, getPosition: (ratio) => (ratio - low) / (high - low) };
})();

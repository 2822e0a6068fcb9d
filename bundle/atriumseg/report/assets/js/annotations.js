// Annotations over a panel's canvas: orientation letters, labels and markers.
"use strict";
const UNCERTAINTY_RADIUS_MM = 7, MIN_CALIPER_PIXELS = 20, LABEL_GAP_PIXELS = 1;
// The offsets in pixels that a label tries, nearest first.
const LABEL_OFFSETS = Array.from({ length: 25 * 25 }, (_, i) => [4 * ((i % 25) - 12), 4 * (Math.floor(i / 25) - 12)]).sort((a, b) => Math.hypot(...a) - Math.hypot(...b));

const doBoundsOverlap = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > -LABEL_GAP_PIXELS && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > -LABEL_GAP_PIXELS;

// Move each label to the nearest position that is inside `viewport` and free of other text. Remove it if there is none.
function separateLabels(viewport) {
  const frame = viewport.getBoundingClientRect(), getBounds = (node) => node.getBoundingClientRect();
  const occupied = [...viewport.querySelectorAll(".orientation, .corner, .ruler")].map(getBounds);
  const isFree = (bounds) => bounds.left >= frame.left && bounds.right <= frame.right && bounds.top >= frame.top && bounds.bottom <= frame.bottom && !occupied.some((other) => doBoundsOverlap(bounds, other));
  for (const [label, { x, y, width, height }] of [...viewport.querySelectorAll(".region")].map((node) => [node, getBounds(node)])) {
    const shiftBounds = ([dx, dy]) => new DOMRect(x + dx, y + dy, width, height), offset = LABEL_OFFSETS.find((candidate) => isFree(shiftBounds(candidate)));
    if (!offset) {
      label.remove();
      continue;
    }
    occupied.push(shiftBounds(offset));
    label.style.transform = `translate(${offset[0]}px, ${offset[1]}px)`;
  }
}

// Return the line and the label of a caliper between the panel positions `from` and `to`.
function buildCaliperAnnotations(from, to, text, isOutOfPlane = false) {
  const dx = to.x - from.x, dy = to.y - from.y, width = Math.hypot(dx, dy), kind = isOutOfPlane ? "caliper projected" : "caliper";
  const label = { kind: "region diameter", x: from.x + 0.3 * dx + (10 * dy) / width, y: from.y + 0.3 * dy - (10 * Math.abs(dx)) / width, text };
  return width < MIN_CALIPER_PIXELS ? [] : [{ kind, x: from.x, y: from.y, width, rotation: Math.atan2(dy, dx) }, label];
}

// Positions and widths are in CSS pixels. They are set as percentages, so that they scale in print.
function showAnnotations(viewport, annotations) {
  const { clientWidth, clientHeight } = viewport, toWidthPercent = (pixels) => `${(100 * pixels) / clientWidth}%`;
  viewport.style.setProperty("--aspect-ratio", clientWidth / clientHeight);
  const isVisible = ({ kind, x, y }) => !kind.startsWith("region") || (Math.abs(x / clientWidth - 0.5) < 0.55 && Math.abs(y / clientHeight - 0.5) < 0.55);
  viewport.querySelector(".annotations").replaceChildren(...annotations.filter(isVisible).map(({ kind, x, y, text = "", width, rotation }) => {
    const annotation = createElement("span", { className: kind }, text);
    Object.assign(annotation.style, { left: toWidthPercent(x), top: `${(100 * y) / clientHeight}%` });
    if (width !== undefined) annotation.style.width = toWidthPercent(width);
    if (rotation !== undefined) annotation.style.rotate = `${rotation}rad`;
    return annotation;
  }));
  separateLabels(viewport);
}

// Return each region's `area` in pixels, and its pixel (`x`, `y`) that is nearest to its centroid.
// `getRegion(x, y)` returns undefined for the background.
function findRegionAnchors(width, height, getRegion, stride = 1) {
  const pixels = new Map();
  for (let y = 0; y < height; y += stride) {
    for (let x = 0; x < width; x += stride) {
      const region = getRegion(x, y);
      if (region !== undefined) (pixels.get(region) ?? pixels.set(region, []).get(region)).push([x, y]);
    }
  }
  return [...pixels].map(([region, regionPixels]) => {
    const [midX, midY] = [0, 1].map((axis) => regionPixels.reduce((sum, pixel) => sum + pixel[axis], 0) / regionPixels.length);
    const getSquaredDistance = ([x, y]) => (x - midX) ** 2 + (y - midY) ** 2;
    const [x, y] = regionPixels.reduce((best, pixel) => (getSquaredDistance(pixel) < getSquaredDistance(best) ? pixel : best));
    return { region, x, y, area: regionPixels.length * stride ** 2 };
  });
}

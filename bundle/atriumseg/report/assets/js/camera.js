// The 3D panel's orthographic camera: azimuth about the superior axis, then elevation. Directions are in LPS.
"use strict";
// `direction` points toward the camera. `angles` are the azimuth and elevation in degrees.
const STANDARD_VIEWS = [
  { letter: "P", title: "Posterior", direction: [0, 1, 0], angles: [0, 0] },
  { letter: "A", title: "Anterior", direction: [0, -1, 0], angles: [180, 0] },
  { letter: "L", title: "Left lateral", direction: [1, 0, 0], angles: [90, 0] },
  { letter: "R", title: "Right lateral", direction: [-1, 0, 0], angles: [270, 0] },
  { letter: "S", title: "Superior", direction: [0, 0, 1], angles: [0, 90] },
  { letter: "I", title: "Inferior", direction: [0, 0, -1], angles: [180, -90] },
];
const MARGIN_PIXELS = 12;

const dotProduct = (a, b) => a.reduce((sum, value, axis) => sum + value * b[axis], 0);
const scaleVector = (vector, factor) => vector.map((value) => value * factor);
const convertToMillimetres = ({ affine }, voxel) => affine.map((row) => dotProduct(row, [...voxel, 1]));

const addVectors = (a, b) => a.map((value, axis) => value + b[axis]);
const getVertexPosition = ({ points }, vertex) => points.map((values) => values[vertex]);

// Return the three rows of the inverse of `affine`.
function invertAffine(affine) {
  const inverse = new DOMMatrix([0, 1, 2, 3].flatMap((column) => [...affine.map((row) => row[column]), Number(column === 3)])).inverse().toFloat64Array();
  return [0, 1, 2].map((row) => [0, 1, 2, 3].map((column) => inverse[4 * column + row]));
}

const convertToVoxel = ({ affine }, mm) => invertAffine(affine).map((row) => dotProduct(row, [...mm, 1]));

// Return the `vertex` nearest to `mm` among those for which `isCandidate` is true, and its `distanceMm`.
function findNearestVertex({ points: [x, y, z] }, [px, py, pz], isCandidate = () => true) {
  let vertex = -1, minimum = Infinity;
  for (let i = 0; i < x.length; i++) {
    const squared = (x[i] - px) ** 2 + (y[i] - py) ** 2 + (z[i] - pz) ** 2;
    if (squared < minimum && isCandidate(i)) (minimum = squared), (vertex = i);
  }
  return { vertex, distanceMm: Math.sqrt(minimum) };
}

// Return the mean of the per-vertex `vectors` over the vertices for which `isIncluded` is true.
function averageVectors(vectors, isIncluded) {
  return vectors.map((values) => {
    const included = values.filter((_, vertex) => isIncluded(vertex));
    return included.reduce((sum, value) => sum + value, 0) / included.length;
  });
}

// Return the azimuth and elevation of a camera in the `direction`.
function computeCameraAngles([x, y, z]) {
  return [Math.atan2(x, y), Math.atan2(z, Math.hypot(x, y))].map((radians) => (radians * 180) / Math.PI);
}

function computeExtent(values) {
  let low = Infinity, high = -Infinity;
  for (let i = 0; i < values.length; i++) (low = Math.min(low, values[i])), (high = Math.max(high, values[i]));
  return { centre: (low + high) / 2, size: high - low };
}

// Return the camera's right, up and toward-viewer unit vectors.
function computeCameraAxes(angles) {
  const [[sinA, cosA], [sinE, cosE]] = angles.map((degrees) => [Math.sin, Math.cos].map((trigFunction) => trigFunction((degrees * Math.PI) / 180)));
  return [[-cosA, sinA, 0], [-sinA * sinE, -cosA * sinE, cosE], [sinA * cosE, cosA * cosE, sinE]];
}

// Return `rows`, a `direction` and `offset` for each of x, y and depth, and `scale` in pixels per mm.
// At zoom 1 the whole mesh fits. The fitted width is at least the left-right extent, to keep the scale stable.
// `panMm` translates the mesh.
function computeProjection(points, axes, zoom, width, height, panMm = [0, 0, 0]) {
  const [horizontal, vertical] = axes.slice(0, 2).map((axis) => computeExtent(projectVectors(points, axis)));
  const fitWidth = Math.max(horizontal.size, computeExtent(points[0]).size);
  const scale = zoom * Math.max(Math.min((width - 2 * MARGIN_PIXELS) / fitWidth, (height - 2 * MARGIN_PIXELS) / vertical.size), 0);
  const rows = [
    { direction: scaleVector(axes[0], scale), offset: width / 2 - scale * (horizontal.centre - dotProduct(axes[0], panMm)) },
    { direction: scaleVector(axes[1], -scale), offset: height / 2 + scale * (vertical.centre - dotProduct(axes[1], panMm)) },
    { direction: axes[2], offset: 0 },
  ];
  return { rows, scale };
}

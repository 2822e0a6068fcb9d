// Decode a view.js of any format into arrays. Voxel axes are in LPS order.
"use strict";
// The stacked slices are decoded in chunks, because a canvas's height is limited.
const ROWS_PER_CHUNK = 4096;

function decodeBase64(text, ArrayType = Uint8Array) {
  const binary = atob(text), bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  return new ArrayType(bytes.buffer);
}

function splitComponents(values) {
  const count = values.length / 3;
  return [0, 1, 2].map((axis) => values.subarray(axis * count, (axis + 1) * count));
}

async function loadImage(src) {
  const image = new Image();
  await new Promise((onload, onerror) => Object.assign(image, { onload, onerror, src }));
  return image;
}

// Return the grey values of the vertically stacked images at `dataUrls`.
async function decodeGreyImages(dataUrls) {
  const images = await Promise.all(dataUrls.map(loadImage)), { width } = images[0];
  const values = new Uint8Array(images.reduce((sum, { height }) => sum + width * height, 0));
  const context = new OffscreenCanvas(width, ROWS_PER_CHUNK).getContext("2d", { willReadFrequently: true });
  let index = 0;
  for (const image of images) {
    for (let top = 0; top < image.height; top += ROWS_PER_CHUNK) {
      context.drawImage(image, 0, -top);
      const rgba = context.getImageData(0, 0, width, Math.min(ROWS_PER_CHUNK, image.height - top)).data;
      for (let offset = 0; offset < rgba.length; offset += 4) values[index++] = rgba[offset];
    }
  }
  return values;
}

// Return the run-length decoded `labels`, and the approximate `centre` of the non-zero voxels.
function decodeLabels(runs, [width, height, depth]) {
  const starts = decodeBase64(runs.starts, Uint32Array), labels = new Uint8Array(width * height * depth), sums = [0, 0, 0];
  let count = 0;
  decodeBase64(runs.values).forEach((value, run) => {
    if (!value) return;
    const start = starts[run], end = starts[run + 1] ?? labels.length, midpoint = (start + end) >> 1;
    labels.fill(value, start, end);
    [midpoint % width, Math.floor(midpoint / width) % height, Math.floor(midpoint / width / height)].forEach((coordinate, axis) => (sums[axis] += coordinate * (end - start)));
    count += end - start;
  });
  return { labels, centre: sums.map((sum) => sum / (count || 1)) };
}

// The mesh's points are in LPS millimetres. Its `iir` is in thousandths, and was stored in hundredths before format 3.
function decodeMesh(stored) {
  const points = splitComponents(decodeBase64(stored.points, Uint16Array)).map((quantised, axis) => {
    const low = stored.low?.[axis] ?? 0, mm = new Float32Array(quantised);
    for (let i = 0; i < mm.length; i++) mm[i] = low + mm[i] * stored.unit;
    return mm;
  });
  const mesh = { points, triangles: splitComponents(decodeBase64(stored.triangles, stored.indexBytes === 2 ? Uint16Array : Uint32Array)) };
  for (const name of ["part", "mitral", "segment", "scar", "loop", "sleeve"]) mesh[name] = stored[name] && decodeBase64(stored[name]);
  if (stored.iir) mesh.iir = stored.format >= 3 ? decodeBase64(stored.iir, Uint16Array) : new Uint16Array(decodeBase64(stored.iir)).map((ratio) => 10 * ratio);
  return { ...mesh, normals: computeNormals(mesh) };
}

// Format 1 has a binary mask, no affine, no slice numbers, and a `part` of 0 or 1.
async function decodeFormat1(stored) {
  const labels = (await decodeGreyImages([stored.mask])).map((grey) => grey > 127), mesh = decodeMesh(stored);
  mesh.iir = mesh.iir?.map((ratio, vertex) => (mesh.part[vertex] ? 0 : ratio));
  return { labels, mesh, centre: stored.centre, white: 255, parts: DATA.regions.unnamed };
}

async function decodeRunsFormat(stored) {
  return { ...decodeLabels(stored.runs, stored.shape), mesh: decodeMesh(stored), parts: DATA.regions.parts };
}

async function decodeView(stored) {
  const { shape, spacing, affine, white, calipers = {} } = stored;
  // The stored keys must not be renamed.
  const renamed = { matchesHeader: stored.asInHeader, sliceNumbering: stored.numbers, maxUncertainty: stored.leastSure };
  const [intensities, segmentation] = await Promise.all([decodeGreyImages(stored.images ?? [stored.image]), (stored.format ? decodeRunsFormat : decodeFormat1)(stored)]);
  return { shape, spacing, affine, white, calipers, intensities, ...renamed, ...segmentation };
}

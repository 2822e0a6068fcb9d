// A software rasteriser for meshes. It avoids WebGL, which remote desktops often lack.
"use strict";
// Toward the light, in camera coordinates (right, up, toward the viewer).
const LIGHT_DIRECTION = [-0.3, 0.42, 0.856];
const BORDER_SHADE = 0.3, MAX_BORDER_DEPTH_MM = 2;

function computeNormals({ points: [x, y, z], triangles: [first, second, third] }) {
  const [nx, ny, nz] = [0, 1, 2].map(() => new Float32Array(x.length));
  for (let t = 0; t < first.length; t++) {
    const a = first[t], b = second[t], c = third[t];
    const ux = x[b] - x[a], uy = y[b] - y[a], uz = z[b] - z[a], vx = x[c] - x[a], vy = y[c] - y[a], vz = z[c] - z[a];
    const px = uy * vz - uz * vy, py = uz * vx - ux * vz, pz = ux * vy - uy * vx;
    nx[a] += px, nx[b] += px, nx[c] += px;
    ny[a] += py, ny[b] += py, ny[c] += py;
    nz[a] += pz, nz[b] += pz, nz[c] += pz;
  }
  for (let i = 0; i < x.length; i++) {
    const length = Math.sqrt(nx[i] ** 2 + ny[i] ** 2 + nz[i] ** 2) || 1;
    nx[i] /= length, ny[i] /= length, nz[i] /= length;
  }
  return [nx, ny, nz];
}

// Return each vector's dot product with a direction, plus `offset`.
function projectVectors([x, y, z], [dx, dy, dz], offset = 0) {
  const products = new Float32Array(x.length);
  for (let i = 0; i < products.length; i++) products[i] = x[i] * dx + y[i] * dy + z[i] * dz + offset;
  return products;
}

// Rasterise with a depth buffer. `x` and `y` are in pixels, and `vertexDepth` in mm toward the viewer.
// Return, per pixel, the visible triangle's nearest `vertex` (or -1), and the interpolated `depth` and `light`.
function rasteriseMesh([first, second, third], x, y, vertexDepth, diffuse, width, height) {
  const vertex = new Int32Array(width * height).fill(-1), light = new Float32Array(width * height);
  const depth = new Float32Array(width * height).fill(-Infinity);
  for (let t = 0; t < first.length; t++) {
    const a = first[t], b = second[t], c = third[t];
    const ax = x[a], ay = y[a], bx = x[b] - ax, by = y[b] - ay, cx = x[c] - ax, cy = y[c] - ay;
    const area = bx * cy - by * cx;
    if (area >= 0) continue; // back-face culling
    const left = Math.max(Math.ceil(ax + Math.min(0, bx, cx)), 0), right = Math.min(ax + Math.max(0, bx, cx), width - 1);
    const top = Math.max(Math.ceil(ay + Math.min(0, by, cy)), 0), bottom = Math.min(ay + Math.max(0, by, cy), height - 1);
    for (let v = top; v <= bottom; v++) {
      for (let u = left; u <= right; u++) {
        const weightB = ((u - ax) * cy - (v - ay) * cx) / area, weightC = ((v - ay) * bx - (u - ax) * by) / area, weightA = 1 - weightB - weightC;
        if (weightA < -1e-6 || weightB < -1e-6 || weightC < -1e-6) continue;
        const pixel = v * width + u, pixelDepth = weightA * vertexDepth[a] + weightB * vertexDepth[b] + weightC * vertexDepth[c];
        if (pixelDepth <= depth[pixel]) continue;
        depth[pixel] = pixelDepth;
        light[pixel] = weightA * diffuse[a] + weightB * diffuse[b] + weightC * diffuse[c];
        vertex[pixel] = weightA > weightB && weightA > weightC ? a : weightB > weightC ? b : c;
      }
    }
  }
  return { vertex, depth, light, width, height };
}

// Return the shaded image. Pixels within `borderWidth` of another region are darkened.
function shadeRaster({ vertex, depth, light, width, height }, { colour, palette, region }, borderWidth) {
  const pixels = new ImageData(width, height), { data } = pixels, levels = Uint8Array.from(palette.flat());
  const isBorder = (pixel, neighbour) =>
    neighbour < vertex.length && vertex[neighbour] >= 0 && region[vertex[neighbour]] !== region[vertex[pixel]] && Math.abs(depth[neighbour] - depth[pixel]) < MAX_BORDER_DEPTH_MM;
  for (let pixel = 0; pixel < vertex.length; pixel++) {
    if (vertex[pixel] < 0) continue;
    const diffuse = Math.max(light[pixel], 0), paletteOffset = 3 * colour[vertex[pixel]];
    const shade = isBorder(pixel, pixel + borderWidth) || isBorder(pixel, pixel + borderWidth * width) ? BORDER_SHADE : 0.48 + 0.56 * diffuse;
    const squared = diffuse * diffuse, specular = 18 * squared * squared * squared * squared;
    for (let channel = 0; channel < 3; channel++) data[4 * pixel + channel] = levels[paletteOffset + channel] * shade + specular;
    data[4 * pixel + 3] = 255;
  }
  return pixels;
}

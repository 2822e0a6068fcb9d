// A panel that shows one of the three orthogonal slices through the cursor.
"use strict";
// By the plane's normal axis: the displayed axes, and the orientation letters (left, right, top, bottom).
const PLANES = [
  { horizontalAxis: 1, verticalAxis: 2, letters: "APSI" },
  { horizontalAxis: 0, verticalAxis: 2, letters: "RLSI" },
  { horizontalAxis: 0, verticalAxis: 1, letters: "RLAP" },
];
const EDGE_PIXELS = 10, GAP_PIXELS = 14, MIN_LABELLED_AREA_MM2 = 25;
// A plane is oblique if it tilts by more than this across 100 mm.
const MAX_TILT_MM = 0.1;
const NEUTRAL_PART = { colour: "#ffffff", outline: "#ffffff" };

class SlicePanel {
  constructor(figure, viewer) {
    this.axis = Number(figure.dataset.axis);
    Object.assign(this, PLANES[this.axis], { figure, viewer });
    this.viewport = figure.querySelector(".viewport");
    this.slider = figure.querySelector("input");
    this.colour = getComputedStyle(figure).getPropertyValue("--plane");
    this.isFlipped = this.verticalAxis === 2; // superior is at the top
    this.slider.addEventListener("input", () => this.stepSlice(this.slider.valueAsNumber - viewer.cursor[this.axis]));
    bindWheel(this.viewport, { step: (delta) => this.stepSlice(delta), zoom: (factor) => this.zoomBy(factor) });
    bindDrag(this.viewport, (event) => this.startDrag(event));
    this.viewport.addEventListener("pointermove", (event) => event.shiftKey && !event.buttons && this.moveCursorToPointer(event));
  }

  stepSlice(delta) {
    this.viewer.moveCursor(this.viewer.cursor.with(this.axis, this.viewer.cursor[this.axis] + delta), this);
  }

  zoomBy(factor) {
    this.viewer.zoomBy(factor);
  }

  startDrag(event) {
    if (event.button === 2) return { move: (dx, dy) => this.viewer.setWindowLevel(this.viewer.window + dx, this.viewer.level - dy / 2) };
    if (event.button === 1 || event.shiftKey) return { move: (dx, dy) => this.pan(dx, dy) };
    this.moveCursorToPointer(event);
    return { move: (dx, dy, moveEvent) => this.moveCursorToPointer(moveEvent) };
  }

  moveCursorToPointer(event) {
    const { x, y } = this.getPanelTransform().inverse().transformPoint(new DOMPoint(...getPointerPosition(this.viewport, event)));
    const row = this.isFlipped ? this.viewer.view.shape[2] - y : y;
    this.viewer.moveCursor(this.viewer.cursor.with(this.horizontalAxis, x - 0.5).with(this.verticalAxis, row - 0.5), this);
  }

  pan(dx, dy) {
    const { a, d } = this.getPanelTransform(), { centre, horizontalAxis, verticalAxis } = this;
    this.centre = centre.with(horizontalAxis, centre[horizontalAxis] - dx / a).with(verticalAxis, centre[verticalAxis] - (this.isFlipped ? -dy : dy) / d);
    this.viewer.requestDraw();
  }

  // Return a voxel's centre in slice coordinates, whose origin is the slice's top left corner.
  convertToSlice(voxel) {
    const row = voxel[this.verticalAxis] + 0.5;
    return new DOMPoint(voxel[this.horizontalAxis] + 0.5, this.isFlipped ? this.viewer.view.shape[2] - row : row);
  }

  // Return the transform from slice coordinates to the panel's CSS pixels.
  getPanelTransform() {
    const { view: { shape, spacing }, zoom } = this.viewer, { clientWidth, clientHeight } = this.viewport;
    const [spacingX, spacingY] = [this.horizontalAxis, this.verticalAxis].map((axis) => spacing[axis]), { x, y } = this.convertToSlice(this.centre);
    const scale = zoom * Math.min(clientWidth / (spacingX * shape[this.horizontalAxis]), clientHeight / (spacingY * shape[this.verticalAxis]));
    return new DOMMatrix().translate(clientWidth / 2, clientHeight / 2).scale(scale * spacingX, scale * spacingY).translate(-x, -y);
  }

  extractSlice(volume) {
    const { view: { shape }, cursor } = this.viewer, stride = [1, shape[0], shape[0] * shape[1]];
    const width = shape[this.horizontalAxis], height = shape[this.verticalAxis], values = new Uint8Array(width * height);
    for (let v = 0, step = stride[this.horizontalAxis]; v < height; v++) {
      const row = cursor[this.axis] * stride[this.axis] + (this.isFlipped ? height - 1 - v : v) * stride[this.verticalAxis];
      for (let u = 0; u < width; u++) values[v * width + u] = volume[row + u * step];
    }
    return { values, width, height };
  }

  drawImage(context, toCanvas) {
    const { view, window: windowWidth, level } = this.viewer, { values, width, height } = this.extractSlice(view.intensities);
    const pixels = new ImageData(width, height), { data } = pixels, sliceCanvas = new OffscreenCanvas(width, height);
    for (let i = 0; i < values.length; i++) {
      data[4 * i] = data[4 * i + 1] = data[4 * i + 2] = 255 * (((values[i] * 255) / view.white - level) / windowWidth + 0.5);
      data[4 * i + 3] = 255;
    }
    sliceCanvas.getContext("2d").putImageData(pixels, 0, 0);
    context.drawImage(sliceCanvas, toCanvas.e, toCanvas.f, toCanvas.a * width, toCanvas.d * height);
  }

  drawCrosshairs(context, { x, y }) {
    const { width, height } = context.canvas, gap = GAP_PIXELS * this.viewer.pixelRatio, thickness = Math.round(this.viewer.pixelRatio);
    const getPlaneColour = (axis) => this.viewer.planes.find((plane) => plane.axis === axis).colour;
    Object.assign(context, { globalAlpha: 0.65, fillStyle: getPlaneColour(this.horizontalAxis) });
    for (const top of [y - gap - height, y + gap]) context.fillRect(Math.floor(x), top, thickness, height);
    context.fillStyle = getPlaneColour(this.verticalAxis);
    for (const left of [x - gap - width, x + gap]) context.fillRect(left, Math.floor(y), width, thickness);
  }

  // Return the scale bar, the orientation letters, and the cursor's RAS coordinate as in 3D Slicer.
  buildFrameAnnotations(pixelsPerMm) {
    const { clientWidth: width, clientHeight: height } = this.viewport, { view, cursor } = this.viewer, margin = EDGE_PIXELS;
    const labelPositions = [[margin, height / 2], [width - margin, height / 2], [width / 2, margin], [width / 2, height - margin]];
    const mm = [20, 10, 5, 2].find((length) => length * pixelsPerMm < width / 3) ?? 1;
    const annotations = labelPositions.map(([x, y], side) => ({ kind: "orientation", x, y, text: this.letters[side] }));
    annotations.push({ kind: "ruler", x: width - margin, y: height - margin / 2, width: mm * pixelsPerMm, text: `${mm} mm` });
    if (view.matchesHeader) {
      const positionMm = convertToMillimetres(view, cursor)[this.axis];
      const isOblique = [this.horizontalAxis, this.verticalAxis].some((axis) => Math.abs((100 * view.affine[this.axis][axis]) / view.spacing[axis]) > MAX_TILT_MM);
      annotations.push({ kind: "corner", x: margin / 2, y: height - margin, text: `${"RAS"[this.axis]} ${(this.axis === 2 ? positionMm : -positionMm).toFixed(1)} mm${isOblique ? " at the crosshairs" : ""}` });
    }
    return annotations;
  }

  // Each label is above or below its part, so that it does not cover it.
  buildPartLabels({ values, width, height }, toPanel) {
    const { parts, spacing } = this.viewer.view, pixelMm2 = spacing[this.horizontalAxis] * spacing[this.verticalAxis];
    const getNamedPart = (u, v) => (parts[values[v * width + u] - 1]?.shortTitle ? values[v * width + u] - 1 : undefined);
    return findRegionAnchors(width, height, getNamedPart).filter(({ area }) => area * pixelMm2 > MIN_LABELLED_AREA_MM2).map(({ region, x: u, y: v }) => {
      const step = v < height / 2 ? -1 : 1;
      while (getNamedPart(u, v + step) === region) v += step;
      const { x, y } = toPanel.transformPoint({ x: u + 0.5, y: v + 0.5 });
      return { kind: "region", x, y: y + step * 1.2 * EDGE_PIXELS, text: parts[region].shortTitle };
    });
  }

  // Return the plane's intersection with a sphere around the point of maximum uncertainty.
  buildUncertaintyAnnotations(toPanel, pixelsPerMm) {
    const { view: { maxUncertainty, spacing }, cursor } = this.viewer;
    const radius = maxUncertainty && Math.sqrt(UNCERTAINTY_RADIUS_MM ** 2 - ((maxUncertainty[this.axis] - cursor[this.axis]) * spacing[this.axis]) ** 2);
    if (!radius) return [];
    const { x, y } = toPanel.transformPoint(this.convertToSlice(maxUncertainty));
    return [{ kind: "uncertainty", x, y, width: 2 * radius * pixelsPerMm }];
  }

  // A caliper in another slice is projected onto this one.
  buildCaliperAnnotations(toPanel) {
    const { view, cursor } = this.viewer;
    return this.viewer.listCalipers().flatMap(({ endpointsMm, text }) => {
      const voxels = endpointsMm.map((mm) => convertToVoxel(view, mm)), steps = voxels[0].map((index, axis) => Math.abs(voxels[1][axis] - index) * view.spacing[axis]);
      if (steps[this.axis] === Math.max(...steps)) return [];
      const isOutOfPlane = voxels.some((voxel) => Math.abs(voxel[this.axis] - cursor[this.axis]) > 0.51);
      return buildCaliperAnnotations(...voxels.map((voxel) => toPanel.transformPoint(this.convertToSlice(voxel))), text, isOutOfPlane);
    });
  }

  // Format 1 does not locate its mesh in the slices, so its contour stays neutral under a map's legend.
  drawContours(context, labels, toCanvas) {
    const { view, colouring, cursor, pixelRatio } = this.viewer;
    if (colouring.name === "parts" || !view.affine) {
      return drawParts(context, labels, colouring.name === "parts" ? view.parts : view.parts.map(() => NEUTRAL_PART), toCanvas, 1.4 * pixelRatio);
    }
    view.meshVoxels ??= invertAffine(view.affine).map((row) => projectVectors(view.mesh.points, row, row[3]));
    const segments = intersectMesh(view.mesh.triangles, [this.horizontalAxis, this.verticalAxis, this.axis].map((axis) => view.meshVoxels[axis]), cursor[this.axis]);
    const origin = this.convertToSlice([0, 0, 0]);
    drawSection(context, segments, colouring, toCanvas.translate(origin.x, origin.y).scale(1, this.isFlipped ? -1 : 1), 2.4 * pixelRatio);
  }

  showSliceNumber() {
    const { view: { shape, sliceNumbering }, cursor } = this.viewer, index = cursor[this.axis], numbering = sliceNumbering?.[this.axis];
    Object.assign(this.slider, { max: shape[this.axis] - 1, value: index });
    const sampling = Math.abs(numbering?.step) > 1 ? `, 1 in ${Math.abs(numbering.step)} shown` : "";
    this.figure.querySelector("output").value = numbering ? `${numbering.first + index * numbering.step} of 0–${numbering.count - 1}${sampling}` : `${index + 1} / ${shape[this.axis]} shown`;
  }

  draw() {
    const { view, cursor, outline, crosshairs, pixelRatio } = this.viewer, canvas = this.viewport.querySelector("canvas");
    this.showSliceNumber();
    if (!this.viewport.clientWidth) return;
    canvas.width = this.viewport.clientWidth * pixelRatio;
    canvas.height = this.viewport.clientHeight * pixelRatio;
    const context = canvas.getContext("2d"), toPanel = this.getPanelTransform(), pixelsPerMm = toPanel.a / view.spacing[this.horizontalAxis];
    const toCanvas = new DOMMatrix().scale(pixelRatio).multiply(toPanel), annotations = this.buildFrameAnnotations(pixelsPerMm);
    this.drawImage(context, toCanvas);
    if (outline) {
      const labels = this.extractSlice(view.labels);
      this.drawContours(context, labels, toCanvas);
      annotations.push(...this.buildPartLabels(labels, toPanel), ...this.buildUncertaintyAnnotations(toPanel, pixelsPerMm));
    }
    if (crosshairs) this.drawCrosshairs(context, toCanvas.transformPoint(this.convertToSlice(cursor)));
    showAnnotations(this.viewport, [...annotations, ...this.buildCaliperAnnotations(toPanel)]);
  }
}

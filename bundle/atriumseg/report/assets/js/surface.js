// The panel that shows the surface in 3D.
"use strict";
const DEGREES_PER_PIXEL = 0.5, MAX_SCREEN_RASTER_PIXELS = 1.6e6, MIN_LABELLED_PIXELS = 150;
const COMPASS_PIXELS = 22, OCCLUSION_DEPTH_MM = 5;

class SurfacePanel {
  constructor(figure, viewer) {
    Object.assign(this, { figure, viewer, viewport: figure.querySelector(".viewport"), isDragging: false });
    this.buttons = STANDARD_VIEWS.map((standardView, index) =>
      createElement("button", { title: `${standardView.title} (${index + 1})`, onclick: () => this.rotateTo(standardView.angles) }, standardView.letter));
    getElement("standard-views").append(...this.buttons);
    bindWheel(this.viewport, { zoom: (factor) => this.zoomBy(factor) });
    bindDrag(this.viewport, ({ button, shiftKey }) => ({
      move: (dx, dy) => (button === 1 || shiftKey ? this.pan(dx, dy) : this.rotateBy(dx, dy)),
      end: (wasClick, event) => this.endDrag(wasClick && button === 0, event),
    }));
  }

  resetZoom() {
    Object.assign(this, { zoom: 1, panMm: [0, 0, 0] });
  }

  reset() {
    this.resetZoom();
    this.rotateTo(STANDARD_VIEWS[0].angles);
  }

  rotateTo(angles) {
    this.angles = angles;
    this.viewer.requestDraw();
  }

  rotateBy(dx, dy) {
    this.isDragging = true;
    this.rotateTo([this.angles[0] + dx * DEGREES_PER_PIXEL, clamp(this.angles[1] + dy * DEGREES_PER_PIXEL, -90, 90)]);
  }

  pan(dx, dy) {
    const [right, up] = this.axes, { scale } = this.projection;
    this.isDragging = true;
    this.panMm = addVectors(this.panMm, addVectors(scaleVector(right, dx / scale), scaleVector(up, -dy / scale)));
    this.viewer.requestDraw();
  }

  // Returning to zoom 1 also resets the pan.
  zoomBy(factor) {
    this.zoom = clamp(this.zoom * factor, 1, 6);
    if (this.zoom === 1) this.resetZoom();
    this.viewer.requestDraw();
  }

  endDrag(wasClick, event) {
    const { view } = this.viewer, vertex = this.raster.vertex[this.getPixelIndex(...getPointerPosition(this.viewport, event))];
    this.isDragging = false;
    if (wasClick && vertex >= 0 && view?.affine) this.viewer.moveCursor(convertToVoxel(view, getVertexPosition(view.mesh, vertex)));
    this.viewer.requestDraw();
  }

  getPixelIndex(x, y) {
    return Math.floor(y * this.pixelRatio) * this.raster.width + Math.floor(x * this.pixelRatio);
  }

  // Supersample for antialiasing, except during a drag.
  render(width, height) {
    const { view: { mesh }, colouring } = this.viewer, canvas = this.viewport.querySelector("canvas");
    const pixelRatio = (this.pixelRatio = this.viewer.exportRatio ?? Math.min(this.isDragging ? 1 : Math.max(devicePixelRatio, 2), Math.sqrt(MAX_SCREEN_RASTER_PIXELS / width / height)));
    this.axes = computeCameraAxes(this.angles);
    this.projection = computeProjection(mesh.points, this.axes, this.zoom, width, height, this.panMm);
    const [x, y, depth] = this.projection.rows.map(({ direction, offset }, row) => {
      const factor = row < 2 ? pixelRatio : 1;
      return projectVectors(mesh.points, scaleVector(direction, factor), offset * factor);
    });
    const diffuse = projectVectors(mesh.normals, [0, 1, 2].map((axis) => dotProduct(LIGHT_DIRECTION, this.axes.map((cameraAxis) => cameraAxis[axis]))));
    Object.assign(canvas, { width: Math.ceil(width * pixelRatio), height: Math.ceil(height * pixelRatio) });
    this.raster = rasteriseMesh(mesh.triangles, x, y, depth, diffuse, canvas.width, canvas.height);
    canvas.getContext("2d").putImageData(shadeRaster(this.raster, colouring, Math.round(pixelRatio)), 0, 0);
    this.regionLabels = findRegionAnchors(width, height, (u, v) => colouring.region[this.raster.vertex[this.getPixelIndex(u, v)]], 4)
      .filter(({ region, area }) => area > MIN_LABELLED_PIXELS && colouring.regions[region]?.shortTitle)
      .map(({ region, x, y }) => ({ kind: "region", x, y, text: colouring.regions[region].shortTitle }));
  }

  // Return the orientation axes, without one that points directly away from the viewer.
  buildCompassAnnotations(height) {
    const centre = { x: COMPASS_PIXELS + 9, y: height - COMPASS_PIXELS - 9 };
    return STANDARD_VIEWS.flatMap(({ letter, direction }) => {
      const [right, up, depth] = this.axes.map((axis) => dotProduct(axis, direction)), modifier = depth < -0.1 ? " occluded" : "";
      const getPosition = (fraction) => ({ x: centre.x + fraction * COMPASS_PIXELS * right, y: centre.y - fraction * COMPASS_PIXELS * up });
      const line = { kind: `axis${modifier}`, ...getPosition(0.3), width: 0.4 * COMPASS_PIXELS * Math.hypot(right, up), rotation: Math.atan2(-up, right) };
      return depth < -0.95 ? [] : [line, { kind: `orientation${modifier}`, ...getPosition(1), text: letter }];
    });
  }

  projectPosition(mm) {
    const [x, y, depth] = this.projection.rows.map(({ direction, offset }) => dotProduct(direction, mm) + offset);
    return { x, y, depth };
  }

  // The annotation is faint if the surface occludes `voxel` by more than OCCLUSION_DEPTH_MM.
  buildPositionAnnotation(kind, voxel, width) {
    const { x, y, depth } = this.projectPosition(convertToMillimetres(this.viewer.view, voxel));
    return { kind: this.raster.depth[this.getPixelIndex(x, y)] > depth + OCCLUSION_DEPTH_MM ? `${kind} occluded` : kind, x, y, width };
  }

  draw() {
    const { clientWidth: width, clientHeight: height } = this.viewport, { view, colouring, cursor, outline, crosshairs } = this.viewer;
    if (!width) return;
    const scene = [colouring, this.angles, this.zoom, this.panMm, this.isDragging, width, height, this.viewer.pixelRatio];
    if (scene.some((value, i) => value !== this.scene?.[i])) this.render(width, height);
    this.scene = scene;
    const annotations = [...this.buildCompassAnnotations(height), ...this.regionLabels];
    if (outline && view.maxUncertainty) annotations.push(this.buildPositionAnnotation("uncertainty", view.maxUncertainty, 2 * UNCERTAINTY_RADIUS_MM * this.projection.scale));
    if (crosshairs && view.affine) annotations.push(this.buildPositionAnnotation("cursor", cursor));
    const probeText = crosshairs && this.viewer.describeProbe();
    if (probeText) annotations.push({ kind: "corner probe", x: MARGIN_PIXELS / 2, y: MARGIN_PIXELS, text: probeText });
    const calipers = this.viewer.listCalipers().flatMap(({ endpointsMm, text }) => buildCaliperAnnotations(...endpointsMm.map((mm) => this.projectPosition(mm)), text));
    showAnnotations(this.viewport, [...annotations, ...calipers]);
    const standardView = STANDARD_VIEWS.find(({ direction }) => dotProduct(direction, this.axes[2]) > 0.999);
    this.buttons.forEach((button, index) => setPressed(button, STANDARD_VIEWS[index] === standardView));
    this.figure.querySelector("output").value = standardView?.title ?? "Oblique";
  }
}

// The four panels and their shared state: case, cursor, zoom, window and level, and colouring.
"use strict";
const DEFAULT_WINDOW = 255, DEFAULT_LEVEL = 128, MAX_ZOOM = 12, MAX_PROBE_DISTANCE_MM = 3;
const OVERLAYS = ["outline", "crosshairs", "calipers"];

class Viewer {
  constructor() {
    Object.assign(this, { view: null, loading: Promise.resolve(), outline: true, crosshairs: true, calipers: false, pressStates: [] });
    this.planes = [...document.querySelectorAll(".plane")].map((figure) => new SlicePanel(figure, this));
    this.surface = new SurfacePanel(getElement("surface"), this);
    this.panels = [...this.planes, this.surface];
    this.activePanel = this.planes[0];
    for (const panel of this.panels) {
      panel.figure.addEventListener("pointermove", () => (this.activePanel = panel));
      panel.viewport.addEventListener("pointerdown", () => this.recordPress(), { capture: true });
      panel.viewport.addEventListener("dblclick", () => this.handleDoubleClick(panel));
      panel.figure.querySelector(".enlarge").addEventListener("click", () => this.toggleEnlarged(panel));
      new ResizeObserver(() => this.requestDraw()).observe(panel.viewport);
    }
    for (const name of OVERLAYS) getElement(name).addEventListener("click", () => this.toggleOverlay(name));
    for (const name of ["window", "level"]) {
      getElement(name).addEventListener("input", () => this.setWindowLevel(getElement("window").valueAsNumber, getElement("level").valueAsNumber));
    }
    getElement("colourings").addEventListener("click", ({ target }) => target.value && this.setColouring(target.value));
    getElement("max-uncertainty").addEventListener("click", () => this.moveCursor(this.view.maxUncertainty));
    getElement("reset").addEventListener("click", () => this.reset());
    this.reset();
  }

  // "loading", "shown" or "none".
  get state() {
    return getElement("viewer").dataset.state;
  }

  // Canvas pixels per CSS pixel. `exportRatio` is set during an image export.
  get pixelRatio() {
    return this.exportRatio ?? devicePixelRatio;
  }

  recordPress() {
    this.pressStates = [...this.pressStates.slice(-1), { cursor: this.cursor, centres: this.planes.map(({ centre }) => centre) }];
  }

  // Revert the cursor movement of the double click's two presses.
  handleDoubleClick(panel) {
    const [state] = this.pressStates;
    if (state) {
      this.moveCursor(state.cursor);
      this.planes.forEach((plane, index) => (plane.centre = state.centres[index]));
    }
    this.toggleEnlarged(panel);
  }

  // Clear the view, so that one case's images never appear under another case's name.
  hideView(state, message) {
    this.view = null;
    getElement("viewer").dataset.state = state;
    getElement("placeholder").textContent = message;
  }

  clearCase(message) {
    this.request = null;
    this.hideView("none", message);
  }

  // The camera angles, window, level and colouring persist between cases.
  async showCase(caseData) {
    const request = (this.request = { caseData });
    if (!caseData.view) return this.hideView("none", "This case has no mask.");
    this.hideView("loading", "Loading…");
    // Loads are serialised, so that cases skipped while a key repeats are never loaded.
    this.loading = this.loading
      .then(() => request === this.request && loadView(caseData))
      .catch((error) => request === this.request && this.hideView("none", error.message));
    const view = await this.loading;
    if (!view || request !== this.request) return;
    Object.assign(this, { view, caseData, selectedSegment: 0, pressStates: [] });
    getElement("calipers").disabled = !Object.keys(view.calipers).length;
    this.surface.resetZoom();
    getElement("max-uncertainty").disabled = !view.maxUncertainty;
    this.showColouring();
    this.resetZoomAt(view.maxUncertainty ?? view.centre);
    getElement("viewer").dataset.state = "shown";
    this.draw();
  }

  resetZoomAt(voxel) {
    this.zoom = 1;
    for (const plane of this.planes) plane.centre = this.view.shape.map((size) => (size - 1) / 2);
    this.moveCursor(voxel);
  }

  reset() {
    this.setWindowLevel(DEFAULT_WINDOW, DEFAULT_LEVEL);
    this.surface.reset();
    if (!this.view) return;
    this.selectedSegment = 0;
    this.showColouring();
    this.resetZoomAt(this.view.centre);
  }

  // Zoomed planes centre on the cursor, except the `sourcePanel` that the user is operating.
  moveCursor(voxel, sourcePanel) {
    if (!this.view) return;
    this.cursor = voxel.map((index, axis) => clamp(Math.round(index), 0, this.view.shape[axis] - 1));
    for (const plane of this.planes) if (this.zoom > 1 && plane !== sourcePanel) plane.centre = this.cursor;
    this.requestDraw();
  }

  // Zoom all three planes about the cursor. Returning to zoom 1 also resets the pan.
  zoomBy(factor) {
    const zoom = clamp(this.zoom * factor, 1, MAX_ZOOM);
    if (zoom === 1) return this.resetZoomAt(this.cursor);
    for (const plane of this.planes) plane.centre = plane.centre.map((index, axis) => this.cursor[axis] + ((index - this.cursor[axis]) * this.zoom) / zoom);
    this.zoom = zoom;
    this.requestDraw();
  }

  // Return the calipers to draw. A diameter that was left empty has none.
  listCalipers() {
    const calipers = this.calipers ? Object.entries(this.view.calipers).filter(([key]) => getMeasurement(this.caseData, key) !== null) : [];
    return calipers.map(([key, endpointsMm]) => ({ endpointsMm, text: `${MEASUREMENTS.get(key).heading} ${formatMeasurement(this.caseData, key)} mm` }));
  }

  showCaliper(key) {
    const endpointsMm = this.view?.calipers[key];
    if (!endpointsMm) return;
    this.calipers = true;
    this.moveCursor(convertToVoxel(this.view, scaleVector(addVectors(...endpointsMm), 0.5)));
  }

  // Move the cursor to `vertex`, and view the surface from `direction`.
  showVertex(vertex, direction) {
    this.moveCursor(convertToVoxel(this.view, getVertexPosition(this.view.mesh, vertex)));
    this.surface.resetZoom();
    this.surface.rotateTo(computeCameraAngles(direction));
  }

  // Highlight the segment `label` and go to its centre, or remove its highlight.
  toggleSegment(label) {
    const mesh = this.view?.mesh, isInSegment = (vertex) => mesh.segment[vertex] === label;
    if (!mesh?.segment?.includes(label)) return;
    this.selectedSegment = this.selectedSegment === label ? 0 : label;
    this.setColouring(this.colouring.name === "parts" ? "segments" : this.colouring.name);
    if (this.selectedSegment) this.showVertex(findNearestVertex(mesh, averageVectors(mesh.points, isInSegment), isInSegment).vertex, averageVectors(mesh.normals, isInSegment));
  }

  // Go to the gap at `positionMm`, in the scar's colouring.
  showGap(positionMm) {
    const mesh = this.view?.mesh;
    if (!mesh?.loop?.includes(GAP_LABEL)) return;
    const { vertex } = findNearestVertex(mesh, positionMm, (candidate) => mesh.loop[candidate] === GAP_LABEL);
    this.selectedSegment = 0;
    this.setColouring("scar");
    this.showVertex(vertex, mesh.normals.map((values) => values[vertex]));
  }

  // Return the vertex at the cursor, or undefined if the cursor is not on the surface.
  findProbedVertex() {
    if (!this.view.affine) return undefined;
    const { vertex, distanceMm } = findNearestVertex(this.view.mesh, convertToMillimetres(this.view, this.cursor));
    return distanceMm < MAX_PROBE_DISTANCE_MM ? vertex : undefined;
  }

  describeProbe() {
    const { segment, iir } = this.view.mesh, vertex = this.probedVertex;
    const texts = [segment?.[vertex] && DATA.regions.segments[segment[vertex]].title, iir?.[vertex] && `IIR ${(iir[vertex] / 1000).toFixed(2)}`].filter(Boolean);
    return texts.length && this.colouring.name !== "parts" ? `At the crosshairs: ${texts.join(", ")}` : "";
  }

  // Values are clamped to the sliders' ranges.
  setWindowLevel(windowWidth, level) {
    for (const [name, value] of Object.entries({ window: windowWidth, level })) {
      getElement(name).value = this[name] = clamp(value, Number(getElement(name).min), Number(getElement(name).max));
    }
    this.requestDraw();
  }

  toggleOverlay(name) {
    this[name] = !this[name];
    this.requestDraw();
  }

  // Shortcuts apply to the enlarged panel, or else to the one that the pointer was last over.
  toggleEnlarged(panel = this.activePanel) {
    setPressed(panel.figure.querySelector(".enlarge"), panel.figure.classList.toggle("enlarged"));
    this.activePanel = panel;
  }

  stepSlice(delta) {
    (this.activePanel === this.surface ? this.planes[0] : this.activePanel).stepSlice(delta);
  }

  setColouring(colouring) {
    updateSettings({ colouring });
    if (colouring === "parts") this.selectedSegment = 0;
    this.showColouring();
    this.requestDraw();
  }

  cycleColouring() {
    const names = listColourings(this.view);
    this.setColouring(names[(names.indexOf(this.colouring.name) + 1) % names.length]);
  }

  showColouring() {
    const names = listColourings(this.view), name = names.includes(settings.colouring) ? settings.colouring : "parts";
    const colouring = { name, ...COLOURINGS[name].build(this.view) };
    this.colouring = this.selectedSegment ? highlightSegment(colouring, this.view.mesh.segment, this.selectedSegment) : colouring;
    for (const button of getElement("colourings").children) {
      button.disabled = !names.includes(button.value);
      setPressed(button, button.value === name);
    }
    showLegend(colouring, this.caseData, this.view);
  }

  requestDraw() {
    this.frameRequest ??= requestAnimationFrame(() => this.draw());
  }

  draw() {
    cancelAnimationFrame(this.frameRequest);
    this.frameRequest = null;
    for (const name of OVERLAYS) setPressed(getElement(name), this[name]);
    if (!this.view) return;
    this.probedVertex = this.findProbedVertex();
    for (const panel of this.panels) panel.draw();
    markSegmentRows(this.selectedSegment, this.view.mesh.segment?.[this.probedVertex]);
  }
}

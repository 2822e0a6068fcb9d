// Save the current view as a PNG file. The page's own elements are rendered through an SVG foreignObject.
"use strict";
// A journal's two-column width, 180 mm, at 300 dots per inch.
const MIN_IMAGE_WIDTH_PIXELS = 2126, IMAGE_PADDING_PIXELS = 8;

// Return a copy of the panels, whose canvases are replaced by images at `scale` pixels per CSS pixel.
function copyPanels(viewer, scale) {
  const panels = getElement("panels");
  viewer.exportRatio = scale;
  try {
    viewer.draw();
    const copy = panels.cloneNode(true), copiedCanvases = copy.querySelectorAll("canvas");
    panels.querySelectorAll("canvas").forEach((canvas, index) => copiedCanvases[index].replaceWith(createElement("img", { src: canvas.clientWidth ? canvas.toDataURL() : "" })));
    copy.querySelector("#placeholder").remove();
    copy.style.cssText = `flex: none; height: ${panels.clientHeight}px`;
    return copy;
  } finally {
    viewer.exportRatio = undefined;
    viewer.requestDraw();
  }
}

// The footer has the case's name, the wall map's protocol where that is shown, and the case's messages.
function createImageFooter({ caseData, colouring }) {
  const protocol = ["wall", "scar"].includes(colouring.name) && caseData.wallMethod && `Wall: ${caseData.wallMethod}`;
  return createElement("p", {}, [caseData.name, protocol, getElement("messages").textContent].filter(Boolean).join(" · "));
}

async function exportImage(viewer) {
  const width = getElement("panels").clientWidth + 2 * IMAGE_PADDING_PIXELS, scale = Math.max(Math.ceil(MIN_IMAGE_WIDTH_PIXELS / width), 2);
  const fileName = `${viewer.caseData.name}_${viewer.colouring.name}.png`, legend = getElement("legend").cloneNode(true);
  if (!viewer.outline) legend.querySelector("span:has(.uncertainty)")?.remove();
  const figure = createElement("div", { className: "export", style: `width: ${width}px; flex: none` }, legend, copyPanels(viewer, scale), createImageFooter(viewer));
  document.body.append(figure);
  const height = figure.offsetHeight;
  const content = new XMLSerializer().serializeToString(createElement("body", {}, document.querySelector("style").cloneNode(true), figure));
  const svg = `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}"><foreignObject width="100%" height="100%">${content}</foreignObject></svg>`;
  const canvas = new OffscreenCanvas(scale * width, scale * height);
  canvas.getContext("2d").drawImage(await loadImage(`data:image/svg+xml,${encodeURIComponent(svg)}`), 0, 0, canvas.width, canvas.height);
  downloadBlob(await canvas.convertToBlob(), fileName);
}

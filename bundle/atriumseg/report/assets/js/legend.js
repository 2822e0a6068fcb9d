// The colour legend above the panels.
"use strict";
// The minimum distance between two tick labels in one row, as a fraction of the colour bar.
const MIN_TICK_SEPARATION = 0.1;

const createLegendItem = (title, properties) => createElement("span", {}, createElement("i", properties), title);
const createRegionItem = ({ title, colour, outline }) => createLegendItem(title, { style: `background: ${colour}; border: 1px solid ${outline}` });
const createPercentage = (caseData, key, label) => createElement("span", { className: "percentage" }, `${label}: `, createElement("b", {}, formatMeasurement(caseData, key)), "% ");

// Every ratio has a tick. Its label is below the bar, or else above it, or is omitted if both rows are occupied.
function createTicks(ratios) {
  const rows = [{ className: "below", positions: [] }, { className: "above", positions: [] }];
  return [...new Set(ratios)].map((ratio) => {
    const position = RATIO_SCALE.getPosition(ratio), text = (["≤", "≥"][[RATIO_SCALE.low, RATIO_SCALE.high].indexOf(ratio)] ?? "") + Number(ratio.toFixed(2));
    const row = rows.find(({ positions }) => positions.every((other) => Math.abs(other - position) > MIN_TICK_SEPARATION));
    row?.positions.push(position);
    return createElement("span", { className: "tick", title: text, style: `left: ${100 * position}%` }, row ? createElement("span", { className: row.className }, text) : "");
  });
}

function createColourBar(thresholds) {
  const { low, high, palette, getPosition } = RATIO_SCALE;
  const ratios = Array.from({ length: Math.round(100 * (high - low)) + 1 }, (_, i) => low + i / 100);
  const stops = ratios.map((ratio) => `rgb(${palette[Math.round(1000 * ratio)]}) ${100 * getPosition(ratio)}%`);
  const ticks = createTicks([low, high, ...thresholds.map(({ iir }) => iir).filter((ratio) => ratio > low && ratio < high)]);
  return createElement("span", { className: "scale", style: `background: linear-gradient(to right, ${stops})` }, ...ticks);
}

function createWallItems(caseData) {
  const thresholds = caseData.thresholds ?? [], percentages = thresholds.map(({ key, label }) => createPercentage(caseData, key, label));
  return ["Image intensity ratio (IIR)", createColourBar(thresholds), createElement("span", {}, ...percentages), createRegionItem(DATA.regions.notCounted)];
}

function createRegionItems({ colour, legendRegions }) {
  const present = new Set(colour);
  return legendRegions.filter((_, label) => present.has(label)).map(createRegionItem);
}

function showLegend(colouring, caseData, view) {
  const items = colouring.name === "wall" ? createWallItems(caseData) : createRegionItems(colouring);
  if (colouring.name === "scar") items.push(createPercentage(caseData, "scar_percent", "Scar"));
  if (colouring.name === "parts" && view.mesh.part.some(Boolean)) items.push(createLegendItem("Ostium", { className: "ostium" }));
  if (view.maxUncertainty) items.push(createLegendItem("Maximum uncertainty", { className: "uncertainty" }));
  getElement("legend").replaceChildren(...items);
}

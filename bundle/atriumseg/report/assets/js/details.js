// The selected case's measurement tables and flat map.
"use strict";
const MAX_SEGMENT_COLUMNS = 5;
const FLAT_MAP_CAPTION = "The flat map is not true to area. Read the percentages from the segments' table.";

const createNumberCell = (caseData, { key }) => createElement("td", { className: "number" }, formatMeasurement(caseData, key));
const createNumberHeading = (heading, unit) => createElement("th", { className: "number" }, createElement("small", {}, heading), createElement("small", {}, unit || "\u00a0"));

// With `onclick`, the first cell is a button and the whole row is clickable.
function createRow(heading, cells, onclick) {
  return createElement("tr", { onclick, className: onclick ? "linked" : "" }, createElement("td", {}, onclick ? createLinkButton(heading) : heading), ...cells);
}

function createTable(headings, rows, properties = {}) {
  return createElement("table", properties, createElement("thead", {}, createElement("tr", {}, ...headings)), createElement("tbody", {}, ...rows));
}

function createListTable(caseData, title, measurements, viewer) {
  const rows = measurements.map((measurement) => {
    const hasCaliper = DATA.diameters.includes(measurement.key) && getMeasurement(caseData, measurement.key) !== null;
    const cells = [createNumberCell(caseData, measurement), createElement("td", { className: "aside" }, measurement.unit)];
    return createRow(measurement.heading, cells, hasCaliper ? () => viewer.showCaliper(measurement.key) : null);
  });
  return createTable([createElement("th", { colSpan: 3 }, title)], rows);
}

// The table has one row for each distinct `row` of `measurements`, such as an ostium, that the case has.
function createGridTable(caseData, title, measurements) {
  const groups = [...Map.groupBy(measurements, ({ row }) => row)], getColumnHeading = ({ heading, row }) => heading.slice(row.length);
  const columns = new Map(measurements.map((measurement) => [getColumnHeading(measurement), measurement.unit]));
  const createCell = (group, heading) => createNumberCell(caseData, group.find((measurement) => getColumnHeading(measurement) === heading) ?? {});
  const rows = groups
    .filter(([, group]) => group.some(({ key }) => getMeasurement(caseData, key) !== null))
    .map(([name, group]) => createRow(name, [...columns.keys()].map((heading) => createCell(group, heading))));
  return createTable([createElement("th", {}, title), ...[...columns].map(([heading, unit]) => createNumberHeading(heading, unit))], rows, { className: columns.size > 3 ? "dense" : "" });
}

// Columns beyond MAX_SEGMENT_COLUMNS continue in another table.
function createSegmentTables({ segments = [] }, viewer) {
  const columns = DATA.segmentMeasurements.map((measurement, index) => ({ ...measurement, index })).filter(({ index }) => segments.some((values) => values[index] !== null));
  const tableCount = Math.ceil(columns.length / MAX_SEGMENT_COLUMNS);
  return [...Map.groupBy(columns, (_, index) => Math.floor((index * tableCount) / columns.length)).values()].map((group) => {
    const rows = segments.map((values, row) => {
      const cells = group.map(({ index, decimals }) => createElement("td", { className: "number" }, formatNumber(values[index], decimals)));
      const tableRow = createRow(DATA.regions.segments[row + 1].title, cells, values.some(Boolean) ? () => viewer.toggleSegment(row + 1) : null);
      tableRow.dataset.segment = row + 1;
      return tableRow;
    });
    return createTable([createElement("th", {}, "Segments"), ...group.map(({ heading, unit }) => createNumberHeading(heading, unit))], rows, { className: "segments dense" });
  });
}

// Mark the rows of the highlighted segment, and of the one at the cursor.
function markSegmentRows(selectedLabel, probedLabel) {
  for (const row of document.querySelectorAll("#details [data-segment]")) {
    row.classList.toggle("selected", Number(row.dataset.segment) === selectedLabel);
    row.classList.toggle("probed", Number(row.dataset.segment) === probedLabel);
  }
}

function createGapTable({ gaps }, viewer) {
  if (!gaps) return "";
  const rows = gaps.map(([title, segment, lengthMm, ...positionMm]) =>
    createRow(title, [createElement("td", {}, segment), createElement("td", { className: "number" }, formatNumber(lengthMm, 1))], () => viewer.showGap(positionMm)));
  return createTable([createElement("th", { colSpan: 2 }, "Each gap"), createNumberHeading("length", "mm")], rows, { id: "gaps", className: "dense" });
}

function createSeriesTable({ series }) {
  if (!series) return "";
  const rows = Object.entries(series).map(([title, value]) => createRow(title, [createElement("td", { className: "tag" }, value)]));
  return createTable([createElement("th", { colSpan: 2 }, "Scan")], rows);
}

function createThumbnail(src, title) {
  const image = createElement("img", { decoding: "async", src, alt: title }), button = createElement("button", { className: "thumbnail" }, title, image);
  image.onerror = () => button.replaceChildren(`${title}: its file is missing.`);
  button.onclick = () => {
    getElement("flat-map").querySelector("img").src = src;
    getElement("flat-map").querySelector("p").textContent = FLAT_MAP_CAPTION;
    getElement("flat-map").showModal();
  };
  return button;
}

const meanMapThumbnail = DATA.meanFlatMap && createThumbnail(DATA.meanFlatMap, "Mean flat map of the cohort");

function showDetails(caseData, viewer) {
  const tables = new Map([...Map.groupBy(MEASUREMENTS.values(), ({ group }) => group)]
    .filter(([, measurements]) => measurements.some(({ key }) => getMeasurement(caseData, key) !== null))
    .map(([title, measurements]) => [title, (measurements[0].row ? createGridTable : createListTable)(caseData, title, measurements, viewer)]));
  const flatMap = caseData.flatMap && createElement("div", {}, createThumbnail(caseData.flatMap, "Flat map"), createElement("p", { className: "aside" }, FLAT_MAP_CAPTION));
  const leadingItems = [tables.get("Size"), ...createSegmentTables(caseData, viewer), tables.get("Gaps"), createGapTable(caseData, viewer), flatMap];
  const items = new Set([...leadingItems, ...tables.values(), createSeriesTable(caseData), meanMapThumbnail]);
  getElement("details").replaceChildren(...[...items].filter(Boolean));
}

// The data that report/page.py embeds in the page: the cases, and the definitions of their measurements.
"use strict";
const DATA = JSON.parse(getElement("data").textContent);
const CASES = new Map(DATA.cases.map((caseData) => [caseData.name, caseData]));
const MEASUREMENTS = new Map(DATA.measurements.map((measurement, index) => [measurement.key, { ...measurement, index }]));

const getMeasurement = (caseData, key) => caseData.values[MEASUREMENTS.get(key)?.index] ?? null;
const formatNumber = (value, decimals) => value?.toFixed(decimals) ?? "–";
const formatMeasurement = (caseData, key) => formatNumber(getMeasurement(caseData, key), MEASUREMENTS.get(key)?.decimals);
const buildCaseLink = (caseData) => `#${new URLSearchParams({ case: caseData.name })}`;
const getLinkedCaseName = () => new URLSearchParams(location.hash.slice(1)).get("case");

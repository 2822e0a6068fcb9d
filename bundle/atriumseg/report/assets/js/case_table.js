// The case table: cell contents, sorting and filtering.
"use strict";
const REVIEW_STATES = ["", "outdated", "reject", "accept"];

class CaseTable {
  constructor(verdicts, onSelect, onFilter) {
    this.verdicts = verdicts;
    this.table = document.querySelector("#rows table");
    this.rows = new Map(DATA.cases.map((caseData, index) => [caseData, this.table.tBodies[index]]));
    this.cases = new Map([...this.rows].map(([caseData, row]) => [row, caseData]));
    this.numberHeadings = [...this.table.querySelectorAll("th.number")];
    for (const [caseData, row] of this.rows) {
      row.querySelector("a").href = buildCaseLink(caseData);
      row.rows[0].append(createElement("td"), ...this.numberHeadings.map(({ className }) => createElement("td", { className })));
      row.addEventListener("click", ({ target }) => target.closest("a") || onSelect(caseData));
      this.showVerdict(caseData);
    }
    for (const heading of this.numberHeadings.slice(0, -1)) this.fillColumn(heading, heading.dataset.key);
    bindSort(this.table, (heading, descending) => this.applySettings({ sort: heading.id, descending }));
    getElement("reset-sort").addEventListener("click", () => this.applySettings({ sort: "" }));
    for (const name of ["status", "verdict", "column"]) {
      getElement(name).addEventListener("change", ({ target }) => {
        this.applySettings({ [name]: target.value });
        onFilter();
      });
    }
    this.applySettings({});
  }

  fillColumn(heading, key) {
    const { heading: text, unit } = MEASUREMENTS.get(key);
    heading.firstChild.replaceChildren(text, createElement("small", {}, unit));
    for (const [caseData, row] of this.rows) {
      const cell = row.rows[0].cells[heading.cellIndex];
      cell.textContent = formatMeasurement(caseData, key);
      cell.dataset.value = getMeasurement(caseData, key) ?? "";
    }
  }

  // The wide layout hides the column that the selectable last column duplicates.
  markDuplicateColumn(heading, isDuplicate) {
    for (const row of [this.table.tHead, ...this.rows.values()]) row.rows[0].cells[heading.cellIndex].classList.toggle("duplicate", isDuplicate);
  }

  showSelectedColumn() {
    const optionalKeys = [...getElement("column").options].map(({ value }) => value);
    const key = [settings.column, "confidence", ...optionalKeys].find((candidate) => optionalKeys.includes(candidate));
    getElement("column").hidden = !key;
    if (key) this.fillColumn(getElement("by-column"), (getElement("column").value = key));
    for (const heading of this.table.querySelectorAll("th.wide")) this.markDuplicateColumn(heading, heading.dataset.key === key);
  }

  showVerdict(caseData) {
    const row = this.rows.get(caseData), { verdict, note } = this.verdicts.getEntry(caseData), reviewState = this.verdicts.getReviewState(caseData);
    const cell = row.rows[0].cells[getElement("by-verdict").cellIndex];
    const text = reviewState === "outdated" ? `${verdict}, out of date` : verdict;
    cell.replaceChildren(verdict && createElement("span", { className: `status ${reviewState}` }, text));
    cell.dataset.value = REVIEW_STATES.indexOf(reviewState);
    row.querySelector(".note").textContent = note;
  }

  matchesFilters(caseData) {
    const filterResults = { "": true, open: this.verdicts.needsReview(caseData), noted: this.verdicts.getEntry(caseData).note.trim() };
    const matchesVerdict = filterResults[settings.verdict] ?? this.verdicts.getReviewState(caseData) === settings.verdict;
    return Boolean(matchesVerdict) && ["", caseData.status].includes(settings.status);
  }

  // Only this method sorts and filters, so a row does not move when its verdict changes.
  applySettings(changes) {
    updateSettings(changes);
    for (const name of ["status", "verdict"]) getElement(name).value = settings[name];
    this.showSelectedColumn();
    for (const [caseData, row] of this.rows) row.hidden = !this.matchesFilters(caseData);
    this.table.append(...this.rows.values());
    const heading = getElement(settings.sort);
    if (heading) sortTable(this.table, heading, settings.descending);
    else setSortIndicator(this.table);
    this.showSortOrder();
    getElement("rows").scrollTop = 0;
  }

  showSortOrder() {
    const heading = getElement(settings.sort), count = this.getVisibleCases().length;
    const column = heading?.firstChild.firstChild.textContent;
    const order = heading
      ? `By ${column}, ${settings.descending ? "descending" : "ascending"}.`
      : `Failed, check, then ok${MEASUREMENTS.has("confidence") ? "; the least confident first" : ""}.`;
    getElement("sort-order").textContent = (count < CASES.size ? `${count} of ${CASES.size} shown. ` : "") + order;
    getElement("reset-sort").hidden = !heading;
  }

  getVisibleCases() {
    return [...this.table.tBodies].filter((row) => !row.hidden).map((row) => this.cases.get(row));
  }

  getAdjacentCase(caseData, step) {
    const visibleCases = this.getVisibleCases();
    return visibleCases[visibleCases.indexOf(caseData) + step];
  }

  getMessages(caseData) {
    return this.rows.get(caseData).querySelector(".messages").textContent;
  }

  // Scroll only the table, because scrolling a narrow page would move the panels out of view.
  highlightCase(caseData) {
    const row = this.rows.get(caseData), list = getElement("rows");
    this.table.querySelector(".selected")?.classList.remove("selected");
    row.classList.add("selected");
    row.hidden = false;
    this.showSortOrder();
    const [rowBounds, listBounds] = [row, list].map((node) => node.getBoundingClientRect());
    list.scrollTop += clamp(0, rowBounds.bottom - listBounds.bottom, rowBounds.top - listBounds.top - this.table.tHead.offsetHeight);
  }
}

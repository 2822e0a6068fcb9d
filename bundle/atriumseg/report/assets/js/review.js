// The review workflow: the selected case, its verdict and note, and the progress.
"use strict";
// The next case is prefetched after this delay, so that it does not block the current case's first paint.
const PREFETCH_DELAY_MS = 100;
const MAX_CONFLICT_LINKS = 20;

// The second click of a double click is ignored, because it would apply to the next case.
function bindSingleClick(id, onClick) {
  getElement(id).addEventListener("click", ({ detail }) => detail > 1 || onClick());
}

class ReviewController {
  constructor(viewer) {
    this.viewer = viewer;
    this.verdicts = new VerdictStore((cases, isLocal) => this.handleEntryChanges(cases, isLocal));
    this.history = new VerdictHistory(this.verdicts);
    this.file = new ReviewFile(this.verdicts, () => this.showProgress());
    this.caseTable = new CaseTable(this.verdicts, (caseData) => this.selectCase(caseData), () => this.handleFilterChange());
    for (const verdict of ["accept", "reject"]) bindSingleClick(verdict, () => this.submitVerdict(verdict));
    bindSingleClick("undo", () => this.selectCase(this.history.undoLastStep()));
    bindSingleClick("clear", () => this.history.setVerdict(this.selectedCase, ""));
    getElement("note").addEventListener("input", ({ target }) => this.verdicts.updateEntry(this.selectedCase, { note: target.value }));
    addEventListener("hashchange", () => this.selectInitialCase());
    addEventListener("beforeunload", (event) => (!storage.isAvailable || this.file.directory) && this.verdicts.countUnsaved() && event.preventDefault());
    recoverOtherLocations(this.verdicts);
    this.showProgress();
    this.showConflicts();
    this.selectInitialCase();
  }

  // Select the case in the URL fragment, or else the one that was last selected.
  selectInitialCase() {
    const name = getLinkedCaseName(), visibleCases = this.caseTable.getVisibleCases();
    setNotice("unknown-case", ...(name === null || CASES.has(name) ? [] : ["The link is to a case that this report doesn't have."]));
    this.selectCase(CASES.get(name) ?? CASES.get(settings.name) ?? visibleCases.find((caseData) => caseData.view) ?? visibleCases[0] ?? DATA.cases[0]);
  }

  // The selection is empty while the filters hide every case.
  handleFilterChange() {
    const visibleCases = this.caseTable.getVisibleCases();
    if (visibleCases.includes(this.selectedCase)) return;
    if (visibleCases.length) return this.selectCase(visibleCases[0]);
    this.selectedCase = undefined;
    for (const id of ["title", "messages", "details"]) getElement(id).replaceChildren();
    this.viewer.clearCase("No case matches the filters.");
    this.showEntry();
  }

  async selectCase(caseData) {
    if (!caseData) return;
    this.selectedCase = caseData;
    updateSettings({ name: caseData.name });
    this.caseTable.highlightCase(caseData);
    Object.assign(getElement("title"), { textContent: caseData.name, href: buildCaseLink(caseData) });
    getElement("messages").textContent = this.caseTable.getMessages(caseData);
    showDetails(caseData, this.viewer);
    clearTimeout(this.prefetchTimer);
    const loading = this.viewer.showCase(caseData);
    this.showEntry();
    await loading;
    if (caseData !== this.selectedCase) return;
    this.showEntry();
    history.replaceState(null, "", buildCaseLink(caseData));
    this.prefetchTimer = setTimeout(() => {
      const nextCase = this.caseTable.getAdjacentCase(this.selectedCase, 1);
      if (nextCase?.view) loadView(nextCase);
    }, PREFETCH_DELAY_MS);
  }

  moveSelection(step) {
    this.selectCase(this.caseTable.getAdjacentCase(this.selectedCase, step));
  }

  // Ignored while the case is loading. After the last case, select the first one that still needs review.
  submitVerdict(verdict) {
    if (this.viewer.state === "loading") return;
    this.history.setVerdict(this.selectedCase, verdict);
    const isSkipped = (caseData) => caseData !== this.selectedCase && this.verdicts.needsReview(caseData);
    this.selectCase(this.caseTable.getAdjacentCase(this.selectedCase, 1) ?? this.caseTable.getVisibleCases().find(isSkipped));
  }

  handleEntryChanges(cases, isLocal) {
    for (const caseData of cases) this.caseTable.showVerdict(caseData);
    if (isLocal) {
      updateLocation({ editTime: Date.now() });
      this.file.scheduleAutosave();
    }
    setNotice("saved");
    this.showProgress();
    this.showConflicts();
    this.showEntry();
  }

  showConflicts() {
    const cases = this.verdicts.listConflicts();
    if (!cases.length) return setNotice("conflicts");
    const links = cases.slice(0, MAX_CONFLICT_LINKS).flatMap((caseData) => [" ", createElement("a", { href: buildCaseLink(caseData) }, caseData.name)]);
    const buttons = [createLinkButton("Revert all", () => this.verdicts.restoreEntries(cases)), createLinkButton("Keep the changes", () => this.verdicts.dismissConflicts())];
    setNotice("conflicts", `This browser's entry was changed or emptied for ${formatCount(cases.length, "case")}:`, ...links, ...buttons);
  }

  // Only a case whose mask is shown can be accepted.
  showEntry() {
    const caseData = this.selectedCase, { verdict, note } = caseData ? this.verdicts.getEntry(caseData) : EMPTY_ENTRY;
    const reviewState = caseData && this.verdicts.getReviewState(caseData), step = this.history.findLastStep();
    const isEnabled = { accept: this.viewer.state !== "none", reject: caseData, note: caseData, clear: verdict, undo: step };
    for (const [id, value] of Object.entries(isEnabled)) getElement(id).disabled = !value;
    for (const name of ["accept", "reject"]) setPressed(getElement(name), reviewState === name);
    getElement("undo").title = step ? `Undo "${step.verdict || "clear"}" of ${step.name}` : "";
    if (getElement("note").value !== note) getElement("note").value = note;
    getElement("printed-verdict").textContent = `Verdict: ${verdict || "none"}${reviewState === "outdated" ? ", out of date" : ""}${note && `. Note: ${note}`}`;
    getElement("entry-notices").replaceChildren(...(caseData ? this.createEntryNotices(caseData) : []));
  }

  createEntryNotices(caseData) {
    const notices = this.verdicts.getReplacedEntries(caseData).map((entry) => createElement(
      "p", {}, `This browser also holds an earlier entry: ${[entry.verdict, entry.note].filter(Boolean).join(", ")}`,
      createLinkButton("Restore", () => this.verdicts.restoreEntries([caseData], entry)),
      createLinkButton("Discard", () => this.verdicts.discardEntry(caseData, entry)),
    ));
    if (this.verdicts.getReviewState(caseData) !== "outdated") return notices;
    const advice = caseData.edited ? "This page still shows the earlier one." : "Review it again.";
    const reason = caseData.view ? `the mask has changed. ${advice}` : "the case has no mask.";
    return [createElement("p", {}, `The verdict "${this.verdicts.getEntry(caseData).verdict}" is out of date, since ${reason}`), ...notices];
  }

  showProgress() {
    const reviewedCount = DATA.cases.filter((caseData) => !this.verdicts.needsReview(caseData)).length, unsavedCount = this.verdicts.countUnsaved();
    document.querySelector("progress").value = reviewedCount;
    getElement("progress").textContent = `${reviewedCount} of ${CASES.size} reviewed`;
    getElement("unsaved").textContent = unsavedCount ? `${unsavedCount} not saved` : "";
    getElement("sync-status").textContent = unsavedCount ? "" : this.file.describeSyncStatus();
  }
}

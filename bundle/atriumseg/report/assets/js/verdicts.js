// Each case's verdict and note: a three-way merge of review.csv with the edits in this browser.
"use strict";
const EMPTY_ENTRY = { verdict: "", note: "", mask: "" };
const MAX_FILE_TIMES = 5000;
const getCsvEntry = (caseData) => caseData.csvEntry ?? EMPTY_ENTRY;
const getStateKey = (caseData) => `case ${caseData.name}`;
const serialiseEntry = ({ verdict, note, mask }) => JSON.stringify([verdict, note.trim(), mask]);
const areEntriesEqual = (a, b) => serialiseEntry(a) === serialiseEntry(b);
const isEmptyEntry = (entry) => areEntriesEqual(entry, EMPTY_ENTRY);

function parseEntry(text) {
  const [verdict, note, mask] = JSON.parse(text);
  return { verdict, note, mask };
}

// A case's state has these stored keys, which must not be renamed:
//   entry       the current entry
//   known       serialised entries: first review.csv's, then those of the files downloaded or loaded since
//   savedTime   the Unix time in ms of the last of those files; release 0.5.0 did not store it
//   replaced    the entries that a file overrode, which the user can restore
//   isConflict  whether the notice still lists the last of those
class VerdictStore {
  // `onChange(cases, isLocal)` is called after the constructor has returned. `isLocal` is false for another tab's edit.
  constructor(onChange) {
    const createState = (entry) => ({ entry, known: [serialiseEntry(entry)], replaced: [] });
    this.states = new Map(DATA.cases.map((caseData) => [caseData, storage.get(getStateKey(caseData)) ?? createState(getCsvEntry(caseData))]));
    // The page's copy of review.csv is stale if this browser has accessed a later version of the file.
    const times = storage.get("file times") ?? [], pageTimes = times.includes(DATA.reviewTime) ? times.slice(times.indexOf(DATA.reviewTime)) : [];
    storage.set("file times", pageTimes);
    if (pageTimes.length < 2) this.mergeFile(new Map(DATA.cases.map((caseData) => [caseData, caseData.csvEntry])), DATA.reviewTime, true);
    this.onChange = onChange;
    storage.watch((key) => {
      const caseData = key.startsWith("case ") && CASES.get(key.slice("case ".length)), state = storage.get(key);
      if (!caseData || !state) return;
      this.states.set(caseData, state);
      onChange([caseData], false);
    });
  }

  // Apply `getChanges(state, caseData)` to each of `cases`, and return those whose state changed.
  updateStates(cases, getChanges) {
    const changedCases = cases.filter((caseData) => {
      const previous = this.states.get(caseData), state = { ...previous, ...getChanges(previous, caseData) };
      if (JSON.stringify(state) === JSON.stringify(previous)) return false;
      this.states.set(caseData, state);
      storage.set(getStateKey(caseData), state);
      return true;
    });
    if (changedCases.length) this.onChange?.(changedCases, true);
    return changedCases;
  }

  // The stored key `file times` lists the versions of review.csv that this browser has seen, from the page's own.
  recordFileTime(fileTime) {
    const times = (storage.get("file times") ?? []).filter((time) => time !== fileTime);
    storage.set("file times", [...times.slice(0, 1), ...times.slice(1).slice(-MAX_FILE_TIMES), fileTime]);
  }

  // Merge the `entries`, by case, of a file that was modified at `fileTime`. A case with no row keeps its entry.
  // `isReviewFile` is true for the output directory's review.csv, and false for a file from an unknown location.
  mergeFile(entries, fileTime, isReviewFile) {
    if (isReviewFile) this.recordFileTime(fileTime);
    this.updateStates(DATA.cases, (state, caseData) => {
      const entry = entries.get(caseData), text = serialiseEntry(entry ?? EMPTY_ENTRY), { known } = state, index = known.lastIndexOf(text);
      // A file that is newer than the last download, but has an earlier entry, was edited back to that entry.
      const isEdited = entry && (index < 0 || (index < known.length - 1 && fileTime > state.savedTime));
      if (!isEdited) return isReviewFile && { known: index < 0 ? known.with(0, text) : known.slice(index) };
      const fileChanges = isReviewFile ? { known: [text] } : { known: [...known, text], savedTime: Math.max(Date.now(), fileTime) };
      return { ...this.buildReplacement(state, entry), ...fileChanges };
    });
  }

  // Return the changes to `state` that make `entry` current and keep the previous entry.
  buildReplacement(state, entry) {
    if (isEmptyEntry(state.entry) || areEntriesEqual(state.entry, entry)) return { entry };
    return { entry, replaced: [...state.replaced.filter((other) => !areEntriesEqual(other, state.entry)), state.entry], isConflict: true };
  }

  getEntry(caseData) {
    return this.states.get(caseData).entry;
  }

  getEntries() {
    return new Map(DATA.cases.map((caseData) => [caseData, this.getEntry(caseData)]));
  }

  getReplacedEntries(caseData) {
    return this.states.get(caseData).replaced;
  }

  // Return "accept", "reject", "outdated" or "".
  getReviewState(caseData) {
    const { verdict, mask } = this.getEntry(caseData), acceptsNoMask = verdict === "accept" && mask === DATA.review.noMask;
    return verdict && (caseData.edited || mask !== caseData.mask || acceptsNoMask) ? "outdated" : verdict;
  }

  needsReview(caseData) {
    return ["", "outdated"].includes(this.getReviewState(caseData));
  }

  listCases(matchesState) {
    return DATA.cases.filter((caseData) => matchesState(this.states.get(caseData)));
  }

  countUnsaved() {
    return this.listCases(({ entry, known }) => serialiseEntry(entry) !== known.at(-1)).length;
  }

  // Count the entries that differ from review.csv, even if a downloaded or loaded file has them.
  countUnconfirmed() {
    return this.listCases(({ entry, known }) => serialiseEntry(entry) !== known[0]).length;
  }

  matchesFile() {
    return !this.countUnsaved() && !this.countUnconfirmed();
  }

  listConflicts() {
    return this.listCases(({ isConflict, replaced }) => isConflict && replaced.length);
  }

  updateEntry(caseData, changes) {
    this.updateStates([caseData], ({ entry }) => ({ entry: { ...entry, ...changes } }));
  }

  discardEntry(caseData, entry) {
    this.updateStates([caseData], ({ replaced }) => ({ replaced: replaced.filter((other) => other !== entry), isConflict: false }));
  }

  // Swap each case's current entry with `entry`, or else with its last replaced one, so that neither is lost.
  restoreEntries(cases, entry) {
    this.updateStates(cases, (state) => {
      const restored = entry ?? state.replaced.at(-1), replaced = state.replaced.map((other) => (other === restored ? state.entry : other));
      return { entry: restored, replaced: replaced.filter((other) => !isEmptyEntry(other)), isConflict: false };
    });
  }

  dismissConflicts() {
    this.updateStates(this.listConflicts(), () => ({ isConflict: false }));
  }

  markDownloaded() {
    const cases = this.listCases(({ entry, known }) => known.length > 1 || serialiseEntry(entry) !== known[0]);
    this.updateStates(cases, ({ entry, known }) => {
      const text = serialiseEntry(entry);
      return { known: text === known.at(-1) ? known : [...known, text], savedTime: Date.now() };
    });
  }

  // Record that review.csv, as modified at `fileTime`, holds `entries`.
  markWritten(entries, fileTime) {
    this.recordFileTime(fileTime);
    this.updateStates(DATA.cases, (_, caseData) => ({ known: [serialiseEntry(entries.get(caseData))] }));
  }
}

// Recover the entries that this browser stored under another path, as it has after the output directory moves.
// A move is indistinguishable from a copy, so only saved entries, which review.csv also has, are adopted without a prompt.
"use strict";

// The stored key `location` holds `reportId`, `editTime`, and `handledTimes`: each other prefix's last handled `editTime`.
function updateLocation(changes) {
  storage.set("location", { ...storage.get("location"), reportId: DATA.reportId, ...changes });
}

// Return the other directories, with those of this report first and then the most recently edited.
function listOtherLocations() {
  return storage.listOtherPrefixes()
    .map((prefix) => ({ prefix, editTime: 0, ...storage.get("location", prefix) }))
    .map((stored) => ({ ...stored, isSameReport: stored.reportId === DATA.reportId }))
    .sort((a, b) => b.isSameReport - a.isSameReport || b.editTime - a.editTime);
}

function adoptSavedEntries(verdicts, { prefix }) {
  const previousStates = new Map(verdicts.states);
  const cases = verdicts.updateStates(DATA.cases, ({ known }, caseData) => {
    const text = storage.get(getStateKey(caseData), prefix)?.known.at(-1), isNew = text && text !== known.at(-1) && !storage.get(getStateKey(caseData));
    return isNew && { entry: parseEntry(text), known: [...known, text], savedTime: Date.now() };
  });
  if (!cases.length) return;
  const adoptedEntries = verdicts.getEntries();
  const discardEntries = () => {
    verdicts.updateStates(cases, ({ entry }, caseData) => entry === adoptedEntries.get(caseData) && previousStates.get(caseData));
    setNotice("moved");
  };
  const count = formatCount(cases.length, "entry", "entries");
  setNotice("moved", `This report was moved or copied. It shows ${count} that you saved at its earlier location.`, createLinkButton("Discard", discardEntries));
}

// Return the entries of another location that differ from the current ones. Another report's only fill empty ones.
function findRecoverableEntries(verdicts, { prefix, isSameReport }) {
  return new Map(DATA.cases.flatMap((caseData) => {
    const entry = storage.get(getStateKey(caseData), prefix)?.entry ?? EMPTY_ENTRY, current = verdicts.getEntry(caseData);
    const hasSameMask = entry.mask === caseData.mask && entry.mask !== DATA.review.noMask;
    const isRecoverable = isSameReport ? !isEmptyEntry(entry) && !areEntriesEqual(entry, current) : hasSameMask && isEmptyEntry(current);
    return isRecoverable ? [[caseData, entry]] : [];
  }));
}

function offerOtherEntries(verdicts, locations) {
  const handledTimes = storage.get("location")?.handledTimes ?? {};
  const source = locations.find((candidate) => handledTimes[candidate.prefix] !== candidate.editTime && findRecoverableEntries(verdicts, candidate).size);
  if (!source) return;
  const closeNotice = () => {
    updateLocation({ handledTimes: Object.fromEntries(locations.map(({ prefix, editTime }) => [prefix, editTime])) });
    setNotice("recoverable");
  };
  const restoreEntries = () => {
    const entries = findRecoverableEntries(verdicts, source);
    verdicts.updateStates([...entries.keys()], (state, caseData) => verdicts.buildReplacement(state, entries.get(caseData)));
    closeNotice();
  };
  const count = formatCount(findRecoverableEntries(verdicts, source).size, "more entry", "more entries");
  setNotice("recoverable", `This browser holds ${count} for these masks, from another directory.`, createLinkButton("Restore", restoreEntries), createLinkButton("Ignore", closeNotice));
}

function recoverOtherLocations(verdicts) {
  const locations = listOtherLocations(), isFirstVisit = storage.get("location")?.reportId !== DATA.reportId;
  updateLocation({});
  if (isFirstVisit && locations[0]?.isSameReport) adoptSavedEntries(verdicts, locations[0]);
  offerOtherEntries(verdicts, locations);
}

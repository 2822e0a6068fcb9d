// Load and save review.csv: in place through the File System Access API, or else as a download.
"use strict";
const REVIEW_NAME = DATA.review.name, AUTOSAVE_DELAY_MS = 300, WRITE_ACCESS = { mode: "readwrite" };

// Return the result of `createRequest(store)` on the IndexedDB store of directory handles, or undefined on failure.
async function accessHandleStore(createRequest) {
  const waitForResult = (request) => new Promise((resolve, onerror) => Object.assign(request, { onsuccess: () => resolve(request.result), onerror }));
  try {
    const opening = Object.assign(indexedDB.open("atriumseg"), { onupgradeneeded: () => opening.result.createObjectStore("directories") });
    return await waitForResult(createRequest((await waitForResult(opening)).transaction("directories", "readwrite").objectStore("directories")));
  } catch {
    return undefined;
  }
}

// Return the file `name` of the handle `directory`, or null if it does not exist.
async function readDirectoryFile(directory, name) {
  try {
    return await (await directory.getFileHandle(name)).getFile();
  } catch (error) {
    if (error.name === "NotFoundError") return null;
    throw error;
  }
}

// Return whether the page at the URL path `pathname` can be in a directory called `name`.
// Windows ignores case, and gives a drive's root no name.
function matchesDirectoryName(name, pathname) {
  const expected = decodeURIComponent(pathname.split("/").at(-2)).normalize().toLowerCase();
  return name.normalize().toLowerCase() === expected || /^(\w:)?$/.test(expected);
}

// A copy of the output directory has the same report, so the name is compared too.
async function isOutputDirectory(directory) {
  const page = await readDirectoryFile(directory, "report.html");
  return matchesDirectoryName(directory.name, location.pathname) && Boolean(page) && (await page.text()).includes(`"reportId":"${DATA.reportId}"`);
}

class ReviewFile {
  constructor(verdicts, onStatusChange) {
    Object.assign(this, { verdicts, onStatusChange, directory: null, queue: Promise.resolve(), table: new ReviewTable() });
    this.canPickDirectory = Boolean(window.showDirectoryPicker);
    getElement("save").addEventListener("click", () => this.save());
    getElement("load").addEventListener("click", () => getElement("load-file").click());
    getElement("load-file").addEventListener("change", ({ target }) => this.loadFile(target.files[0]).then(() => (target.value = "")));
    addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
    addEventListener("drop", (event) => {
      if (!event.dataTransfer.files.length) return;
      event.preventDefault();
      this.loadFile(event.dataTransfer.files[0]);
    });
    // The file may have been edited while another window had the focus.
    addEventListener("focus", () => this.directory && this.synchronise());
    if (this.canPickDirectory) this.restoreDirectory();
  }

  // Use the directory of an earlier visit. If its permission has expired, the next save asks for it.
  async restoreDirectory() {
    this.storedDirectory = await accessHandleStore((store) => store.get(storage.prefix));
    if ((await this.storedDirectory?.queryPermission(WRITE_ACCESS)) !== "granted") return;
    this.directory = this.storedDirectory;
    this.synchronise();
  }

  // Return the handle of the directory that the user grants access to, or null if they decline.
  async requestDirectory() {
    try {
      const stored = this.storedDirectory;
      this.storedDirectory = null;
      if (stored) return (await stored.requestPermission(WRITE_ACCESS)) === "granted" ? stored : null;
      setNotice("saved", `Select the directory that holds this report, to keep ${REVIEW_NAME} there. Cancel to download the file instead.`);
      return await showDirectoryPicker({ id: "atriumseg", ...WRITE_ACCESS });
    } catch {
      return null;
    }
  }

  async save() {
    if (!this.directory && this.canPickDirectory) {
      const directory = await this.requestDirectory();
      if (directory && !(await isOutputDirectory(directory).catch(() => false))) {
        return setNotice("saved", "Nothing was saved, because that is not this report's directory.", createLinkButton("Download instead", () => this.download()));
      }
      Object.assign(this, { directory, canPickDirectory: Boolean(directory) });
      if (directory) accessHandleStore((store) => store.put(directory, storage.prefix));
    }
    setNotice("saved");
    return this.directory ? this.synchronise(true) : this.download();
  }

  download() {
    this.table.writeEntries(this.verdicts.getEntries());
    downloadBlob(this.table.createBlob(), REVIEW_NAME);
    this.verdicts.markDownloaded();
    const saveInPlace = () => Object.assign(this, { canPickDirectory: true }).save();
    const advice = `Move the downloaded file beside this page, under the name ${REVIEW_NAME}. If that file has changed since the last run, load it and save again first.`;
    setNotice("saved", advice, window.showDirectoryPicker ? createLinkButton("Save in place instead", saveInPlace) : "");
  }

  scheduleAutosave() {
    clearTimeout(this.autosaveTimer);
    if (this.directory && !this.hasFailed) this.autosaveTimer = setTimeout(() => this.verdicts.matchesFile() || this.synchronise(), AUTOSAVE_DELAY_MS);
  }

  // Accesses are serialised. After a failure, autosaving stops until a save or a focus event succeeds.
  synchronise(isForced = false) {
    this.queue = this.queue.then(async () => {
      try {
        await this.mergeAndWrite(isForced);
        this.hasFailed = false;
        setNotice("save-failed");
      } catch (error) {
        this.hasFailed = true;
        const reason = error instanceof DOMException ? "it is open in another program, is read-only, or its directory has moved" : error.message;
        setNotice("save-failed", `${REVIEW_NAME} was not saved: ${reason}.`, createLinkButton("Try again", () => this.save()), createLinkButton("Download instead", () => this.download()));
      }
      this.onStatusChange();
    });
    return this.queue;
  }

  // The file is always merged before it is written, so that an edit by another program is not overwritten.
  async mergeAndWrite(isForced) {
    const file = await readDirectoryFile(this.directory, REVIEW_NAME), table = file ? await ReviewTable.fromFile(file) : new ReviewTable();
    this.mergeTable(table, REVIEW_NAME, true);
    if (!isForced && this.verdicts.matchesFile()) return;
    const entries = this.verdicts.getEntries(), handle = await this.directory.getFileHandle(REVIEW_NAME, { create: true });
    table.writeEntries(entries);
    const stream = await handle.createWritable();
    await stream.write(table.createBlob());
    await stream.close();
    this.verdicts.markWritten(entries, (await handle.getFile()).lastModified);
  }

  // Row numbers are cited, since a cell may identify a patient.
  mergeTable(table, fileName, isReviewFile) {
    const rowNumbers = table.rows.flatMap((row, index) => (table.invalidRows.has(row) ? [index + 1] : []));
    const rowList = rowNumbers.slice(0, 5).join(", ") + (rowNumbers.length > 5 ? ` and ${rowNumbers.length - 5} more` : "");
    setNotice("invalid-rows", ...(rowList ? [`${fileName}, row ${rowList}: can't be read as one case with accept, reject or no verdict.`] : []));
    this.table = table;
    this.verdicts.mergeFile(table.readEntries(), table.fileTime, isReviewFile);
  }

  async loadFile(file) {
    if (!file) return;
    try {
      const table = await ReviewTable.fromFile(file);
      this.mergeTable(table, file.name, false);
      const retainedCount = [...table.readEntries()].filter(([caseData, entry]) => !areEntriesEqual(entry, this.verdicts.getEntry(caseData))).length;
      const suffix = retainedCount ? ` The later entry on this page was retained for ${formatCount(retainedCount, "case")}.` : "";
      setNotice("saved", `Loaded ${formatCount(table.caseRows.size, "case")} from ${file.name}.${suffix}`);
    } catch (error) {
      setNotice("saved", `${file.name} was not loaded: ${error instanceof DOMException ? "it can't be read" : error.message}.`);
    }
  }

  // Return how the page relates to review.csv, given that no entry is unsaved.
  describeSyncStatus() {
    const count = this.verdicts.countUnconfirmed();
    if (count) return `${count} not yet seen in ${REVIEW_NAME}`;
    if (this.directory && !this.hasFailed) return `Same as ${REVIEW_NAME}, autosaved`;
    const fileTime = storage.get("file times")?.at(-1) ?? DATA.reviewTime;
    if (DATA.hasReviewProblems && fileTime === DATA.reviewTime) return `May differ from ${REVIEW_NAME}; see below`;
    if (!fileTime) return `No ${REVIEW_NAME} at the last run`;
    return `Same as ${REVIEW_NAME} of ${new Date(fileTime).toLocaleString(undefined, { dateStyle: "short", timeStyle: "short" })}`;
  }
}

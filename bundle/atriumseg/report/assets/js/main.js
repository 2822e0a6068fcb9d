// The report's entry point.
"use strict";
const viewer = new Viewer();
bindKeys(new ReviewController(viewer), viewer);
getElement("help").addEventListener("click", () => getElement("shortcuts").showModal());
for (const id of ["shortcuts", "flat-map"]) getElement(id).addEventListener("click", () => getElement(id).close());
getElement("save-image").addEventListener("click", () => {
  setNotice("export-failed");
  exportImage(viewer).catch(() => setNotice("export-failed", "This browser could not render the image. Print the page to a PDF file instead."));
});
getElement("show-methods")?.addEventListener("click", () => getElement("methods").showModal());
getElement("copy-methods").addEventListener("click", async () => {
  const [text, status] = ["textarea", "output"].map((selector) => getElement("methods").querySelector(selector));
  text.select();
  try {
    await navigator.clipboard.writeText(text.value);
    status.value = "Copied.";
  } catch {
    status.value = "The text is selected. Press Ctrl+C to copy it.";
  }
});

// Keyboard shortcuts, which help.html lists. Those with Alt, Ctrl or Cmd are left to the browser, except Ctrl+S.
"use strict";
const ZOOM_STEP = 1.25;

// Only these actions repeat while a key is held down.
function buildRepeatingKeyActions(review, viewer) {
  const createZoomAction = (factor) => () => viewer.view && viewer.activePanel.zoomBy(factor);
  return {
    arrowup: () => review.moveSelection(-1),
    arrowdown: () => review.moveSelection(1),
    arrowleft: () => viewer.view && viewer.stepSlice(-1),
    arrowright: () => viewer.view && viewer.stepSlice(1),
    "+": createZoomAction(ZOOM_STEP),
    "=": createZoomAction(ZOOM_STEP),
    "-": createZoomAction(1 / ZOOM_STEP),
  };
}

function buildSingleKeyActions(viewer) {
  const buttons = { a: "accept", x: "reject", u: "undo", delete: "clear", "?": "help" };
  const tools = { o: "outline", h: "crosshairs", d: "calipers", p: "save-image", l: "max-uncertainty", r: "reset" };
  return {
    ...Object.fromEntries(Object.entries(buttons).map(([key, id]) => [key, () => getElement(id).click()])),
    ...Object.fromEntries(Object.entries(tools).map(([key, id]) => [key, () => viewer.view && getElement(id).click()])),
    ...Object.fromEntries(STANDARD_VIEWS.map(({ angles }, index) => [index + 1, () => viewer.surface.rotateTo(angles)])),
    n: () => getElement("note").focus(),
    e: () => viewer.toggleEnlarged(),
    c: () => viewer.view && viewer.cycleColouring(),
  };
}

// A menu or slider keeps the arrow keys only if the keyboard gave it the focus.
function bindKeys(review, viewer) {
  const repeatingActions = buildRepeatingKeyActions(review, viewer), singleActions = buildSingleKeyActions(viewer);
  let isPointerFocus = false;
  addEventListener("pointerdown", () => (isPointerFocus = true), { capture: true });
  addEventListener("keydown", (event) => {
    const key = event.key.toLowerCase(), { target } = event, hasModifier = event.ctrlKey || event.metaKey;
    const isControl = target.tagName === "SELECT" || target.type === "range";
    let action = repeatingActions[key] ?? singleActions[key];
    if (key === "tab") isPointerFocus = false;
    // A held Enter would otherwise click the focused button once for each case.
    if (key === "enter" && event.repeat && target.tagName === "BUTTON") event.preventDefault();
    if (event.altKey || event.isComposing || document.querySelector("dialog[open], select:is(:open)")) return;
    if (hasModifier && key === "s") action = () => getElement("save").click();
    // Plain Enter keeps the focus in the note; otherwise the next line's letters would trigger shortcuts.
    else if (target.id === "note") action = (key === "escape" || (key === "enter" && hasModifier)) && (() => target.blur());
    else if (isControl && key === "escape") action = () => target.blur();
    else if (hasModifier || (isControl && !isPointerFocus && key.startsWith("arrow"))) return;
    if (!action) return;
    event.preventDefault();
    if (isControl) target.blur();
    if (!event.repeat || key in repeatingActions) action();
  });
}

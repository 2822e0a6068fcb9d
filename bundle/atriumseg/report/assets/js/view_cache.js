// Load each case's view.js, with a least-recently-used cache.
"use strict";
const MAX_CACHED_VIEWS = 5;
const viewCache = new Map();

// The callback that stored view.js files call. Its name must not change.
function showView(stored) {
  document.currentScript.stored = stored;
}

async function fetchView(caseData) {
  const script = createElement("script", { src: caseData.view }), file = `${caseData.name}/view.js`;
  const isLoaded = await new Promise((resolve) => {
    document.body.append(Object.assign(script, { onload: () => resolve(true), onerror: () => resolve(false) }));
  });
  script.remove();
  if (!isLoaded) throw new Error(`${file} is missing. Keep this page beside the cases' directories, or run atriumseg again.`);
  try {
    return await decodeView(script.stored);
  } catch (cause) {
    throw new Error(`${file} is damaged. Run atriumseg again to regenerate it.`, { cause });
  }
}

function loadView(caseData) {
  const view = viewCache.get(caseData) ?? fetchView(caseData);
  viewCache.delete(caseData);
  viewCache.set(caseData, view);
  if (viewCache.size > MAX_CACHED_VIEWS) viewCache.delete(viewCache.keys().next().value);
  view.catch(() => viewCache.delete(caseData));
  return view;
}

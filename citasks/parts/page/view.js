// What the reader has chosen. It lives in the URL's fragment, so that it can be shared, reloaded and undone.

const view = {};
const VIEW_KEYS = ["q", "source", "suite", "status", "sort", "failure", "at"];

function readView() {
  const given = new URLSearchParams(location.hash.slice(1));
  for (const key of VIEW_KEYS) view[key] = given.get(key) ?? "";
  view.words = splitWords(view.q);
}

// The address of this view with some changes.
function address(changes) {
  const next = { ...view, failure: "", at: "", ...changes };
  return `#${new URLSearchParams(VIEW_KEYS.filter((key) => next[key]).map((key) => [key, next[key]]))}`;
}

const inScope = (source, suite) => (view.source || source) === source && (view.suite || suite) === suite;

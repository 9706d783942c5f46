// What the reader has chosen. It lives in the URL's fragment, so that it can be shared, reloaded and undone.

const view = {};
const VIEW_KEYS = ["q", "source", "suite", "status", "sort", "failure", "at"];

function readView() {
  const given = new URLSearchParams(location.hash.slice(1));
  for (const key of VIEW_KEYS) view[key] = given.get(key) ?? "";
  view.words = view.q.toLowerCase().split(/\s+/).filter(Boolean);
}

// The address of this view with some changes. Without a new place to go to, the page stays where it is.
function address(changes) {
  const next = { ...view, failure: "", at: "", ...changes };
  return `#${new URLSearchParams(VIEW_KEYS.filter((key) => next[key]).map((key) => [key, next[key]]))}`;
}

const inScope = (source, suite) => (view.source || source) === source && (view.suite || suite) === suite;

// pytest's id, tests/test_a.py::test_b, should find what JUnit calls tests.test_a test_b.
const spelledAlike = (text) =>
  text
    .toLowerCase()
    .replace(/\.py(::|$|(?=\s))/g, ".")
    .replace(/::|\//g, ".");

function hasWords(...texts) {
  if (!view.words.length) return true;
  const text = spelledAlike(texts.join(" "));
  return view.words.every((word) => text.includes(spelledAlike(word)));
}

const failureId = (source, suite, { classname, name }) => [source, suite, classname, name].join(" ");

// What the words in the search box match. Every section asks here, so that they agree.

// pytest's id, tests/test_a.py::test_b, should find what JUnit calls tests.test_a test_b.
const spelledAlike = (text) => text.replace(/\.py(::|$|(?=\s))/g, ".").replace(/::|\//g, ".");

// A colon after a word may only part two names, as in "curve: loss" or a tab's label.
function splitWords(query) {
  const words = query.toLowerCase().split(/\s+|(?<!:):(?!\S)/).filter(Boolean);
  return words.map((typed) => ({ typed, alike: spelledAlike(typed.replace(/^\.\//, "")) }));
}

function searchable(...texts) {
  const text = texts.filter(Boolean).join(" ").toLowerCase();
  return `${text} ${spelledAlike(text)}`;
}

// Each word must be in one of the texts, which `searchable` has prepared.
const matches = (...texts) =>
  view.words.every(({ typed, alike }) => texts.some((text) => text.includes(typed) || text.includes(alike)));

const hasWords = (...texts) => !view.words.length || matches(searchable(...texts));

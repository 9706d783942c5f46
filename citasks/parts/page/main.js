// The sections in order, and the controls. A section is a remark and its content, or null for none.

const SECTIONS = [
  ["matrix", "Matrix", matrixSection],
  ["failures", "Failures", failuresSection],
  ["flaky", "Flaky", () => listSection("flaky", "passed only after a failed attempt")],
  ["advisory", "Advisory", () => listSection("advisory", "failed, without failing the run")],
  ...additions.sections,
  ["skips", "Skips", skipsSection],
  ["tests", "Tests", testsSection],
  ["slowest", "Slowest", slowestSection],
  ["files", "Logs and artifacts", filesSection],
  ["steps", "Time per step", stepsSection],
  ["environments", "Environments", environmentsSection],
];
const HIDDEN_IN_A_SEARCH = ["matrix", "slowest", "steps", "environments"];
const [search, scope, missing] = ["search", "scope", "missing"].map((id) => document.getElementById(id));

function draw(focused = focusedKey()) {
  readView();
  const shown = SECTIONS.filter(([id]) => !(view.words.length && HIDDEN_IN_A_SEARCH.includes(id)))
    .map(([id, title, make]) => [id, title, make()])
    .filter(([, , made]) => made);
  document
    .querySelector("main")
    .replaceChildren(
      ...shown.map(([id, title, [remark, ...content]]) =>
        h("section", { id, "data-key": `#${id}`, tabindex: -1 }, h("h2", title, h("small", remark)), content),
      ),
    );
  const link = ([at, title]) => viewLink("a", { at }, {}, title);
  document.getElementById("links").replaceChildren(...shown.map(link));
  if (search.value !== view.q) search.value = view.q;
  scope.hidden = !(view.source || view.suite);
  scope.textContent = `${[view.source, view.suite].filter(Boolean).join(": ")} ✕`;
  missing.hidden = true;
  const controls = focused ? [...document.querySelectorAll("[data-key]")] : [];
  controls.find((node) => node.dataset.key === focused)?.focus({ preventScroll: true });
}

// Some browsers give a file no storage. The choice then lasts until the page is closed.
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
function setTheme(chosen) {
  try {
    if (chosen) localStorage.setItem("citasks-theme", chosen);
    chosen = localStorage.getItem("citasks-theme");
  } catch {}
  document.documentElement.dataset.theme = chosen ?? (prefersDark.matches ? "dark" : "light");
}

prefersDark.addEventListener("change", () => setTheme());
document
  .getElementById("theme")
  .addEventListener("click", () =>
    setTheme(document.documentElement.dataset.theme === "dark" ? "light" : "dark"),
  );
scope.addEventListener("click", () => changeView({ source: "", suite: "" }, { control: scope }));
missing.addEventListener("click", () => (missing.hidden = true));
search.addEventListener("input", () => {
  // One search is one step back, however many letters it has.
  changeView({ q: search.value }, { replace: view.q && search.value && !view.failure });
});
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== search) {
    event.preventDefault();
    search.focus();
  }
});
document.addEventListener("click", rememberState);
addEventListener("popstate", openAddress);

setTheme();
document.querySelector("nav").hidden = false;
drawTotals();
openAddress();

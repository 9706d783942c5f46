// Moves from one view to another, with the window and the keyboard's focus.

// A control's key outlasts each drawing of the page.
const focusedKey = () => document.activeElement?.dataset.key;

// The folds and the focus are stored with the browser's history, as Back from a log loads the page anew.
const rememberState = () => history.replaceState({ unfolded, focused: focusedKey() }, "");

// Without a new place to go to, the page stays where it is. `control` is what the reader has pressed.
function changeView(changes, { control, replace } = {}) {
  const next = address(changes);
  const isStep = !replace && next !== (location.hash || "#");
  if (isStep) rememberState();
  history[isStep ? "pushState" : "replaceState"]({ unfolded }, "", next);
  if (changes.at || changes.failure) {
    draw();
    goToTarget();
  } else {
    drawInPlace(control);
  }
}

// Shows an address that the browser has opened. It restores the position itself, if it was there before.
function openAddress() {
  if (history.state) unfolded = history.state.unfolded;
  draw(history.state?.focused);
  if (!history.state) goToTarget();
  rememberState();
}

function goToTarget() {
  const chosen = document.querySelector(".chosen > summary");
  const list = (view.at || view.status || view.sort) && document.getElementById("tests");
  const target = chosen ?? document.getElementById(view.failure ? "failures" : view.at || null) ?? list;
  if (!target) return;
  target.focus({ preventScroll: true });
  target.scrollIntoView();
}

// The section that the reader is at. It is kept until they scroll, as a search may leave no room for it.
let place = {};

function drawInPlace(control) {
  const topOf = (node) => node.getBoundingClientRect().top;
  const main = document.querySelector("main");
  if (control || place.scrollY !== scrollY) {
    const inView =
      topOf(main) < 0 ? [...main.children].findLast((node) => topOf(node) < innerHeight / 3) : null;
    const section = control?.closest("section") ?? inView;
    place = section ? { id: section.id, top: topOf(section) } : {};
  }
  draw();
  const section = document.getElementById(place.id);
  if (section && place.top + section.offsetHeight > 0) scrollBy(0, topOf(section) - place.top);
  else if (place.id) (section ?? main).scrollIntoView();
  if (control?.hidden) section?.focus({ preventScroll: true });
  place.scrollY = scrollY;
}

const wantsNewTab = (event) => event.ctrlKey || event.metaKey || event.shiftKey || event.button === 1;

// A button that changes the view. Its key lets it keep the keyboard's focus when the page is drawn again.
function choice(selector, changes, attributes, ...children) {
  const onclick = (event) => changeView(changes, { control: event.currentTarget });
  return h(selector, { "data-key": JSON.stringify(changes), onclick, ...attributes }, children);
}

// A link to a section or a failure. It also leads there if the address stays the same.
function viewLink(selector, changes, attributes, ...children) {
  function onclick(event) {
    if (wantsNewTab(event)) return;
    event.preventDefault();
    changeView(changes);
  }
  const href = address(changes);
  return h(selector, { href, "data-key": JSON.stringify(changes), onclick, ...attributes }, children);
}

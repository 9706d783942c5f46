// The data, and the few building blocks of the page. Strings only ever become text nodes.

const data = JSON.parse(document.getElementById("data").textContent);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}

// h("td.number", {title: "..."}, child, ...). The attributes may be left out.
function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  return fill(document.createElement(tag), { class: classes.join(" "), ...attributes }, rest);
}

const chip = (tone, text) => h(`span.chip.${tone}`, text);
const number = new Intl.NumberFormat("en-US").format;
const plural = (count, word) => `${number(count)} ${word}${count === 1 ? "" : "s"}`;
const sum = (values) => values.reduce((total, value) => total + value, 0);
const most = (items, valueOf) => items.reduce((found, item) => Math.max(found, valueOf(item)), 0);
const unique = (values) => [...new Set(values)];
const naturally = new Intl.Collator("en", { numeric: true }).compare;
const mib = (value) => `${number(value)} MiB of GPU memory`;
// Lets a long name break between its words.
const wrapping = (text) => text.split(/(?<=[/_.:])(?![/_.:])|(?=\[)/).flatMap((piece) => [piece, h("wbr")]);
const testName = (classname, name) =>
  h("code", classname && h("span.faint", wrapping(`${classname} `)), wrapping(name));

function duration(seconds) {
  if (seconds < 59.95) return `${seconds.toFixed(seconds < 10 ? 2 : 1)}s`;
  const minutes = Math.floor(Math.round(seconds) / 60);
  if (minutes < 60) return `${minutes}m ${Math.round(seconds) % 60}s`;
  return `${Math.floor(minutes / 60)}h ${minutes % 60}m`;
}

function moment(text) {
  const date = new Date(text);
  return isNaN(date) ? text : date.toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

// How far the reader has unfolded things, by their keys. It outlasts each drawing of the page.
let unfolded = new Map();
let isPaging = true;

// The text of the nodes that `make` gives, with all that waits behind a button for more.
function wholeText(make) {
  isPaging = false;
  const walker = document.createTreeWalker(h("div", make()), NodeFilter.SHOW_TEXT);
  isPaging = true;
  const texts = [];
  while (walker.nextNode()) texts.push(walker.currentNode.data);
  return texts.join(" ");
}

// Draws `size` items and a button for more, so that the document stays small whatever the report's size.
function paged(key, parent, items, size, draw, holder = parent) {
  if (items.length <= size || !isPaging) {
    holder.append(...items.map((item, index) => draw(item, index)));
    return parent;
  }
  let shown = 0;
  const more = h("button.more", { onclick: () => unfolded.set(`more ${key}`, show(Math.max(size, 50))) });
  function show(count) {
    const drawn = items.slice(shown, shown + count).map((item, index) => draw(item, shown + index));
    const hadFocus = document.activeElement === more;
    holder.append(...drawn);
    shown += count;
    more.textContent = `Show more (${number(items.length - shown)} left)`;
    if (shown < items.length) parent.append(more);
    else more.remove();
    if (hadFocus) fill(drawn[0], { tabindex: drawn[0].tabIndex }, []).focus({ preventScroll: true });
    return shown;
  }
  show(unfolded.get(`more ${key}`) ?? size);
  return parent;
}

function pagedTable(key, items, size, drawRow) {
  const table = h("table.rows");
  return paged(key, h("div.card", table), items, size, drawRow, table);
}

// A fold whose content is made when it is first opened.
function fold(key, summary, content, open = false) {
  const node = h(
    "details",
    h("summary", { "data-key": key, onclick: () => unfolded.set(key, !node.open) }, summary),
  );
  const build = () => node.open && node.children.length === 1 && node.append(content());
  node.addEventListener("toggle", build);
  node.open = unfolded.get(key) ?? open;
  build();
  return node;
}

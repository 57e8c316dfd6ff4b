// The sentence browser. Only one page of lines is ever in the document, and sentences enter it as text.

const LINES_A_PAGE = 10;
const RIGHT_TO_LEFT = /[\p{sc=Arabic}\p{sc=Hebrew}\p{sc=Syriac}\p{sc=Thaana}\p{sc=Nko}\p{sc=Adlam}]/gu;
const byId = (id) => document.getElementById(id);
const splits = JSON.parse(byId("sentence-data").textContent);
const hidden = new Set();
let texts; // of the chosen test set
let versions; // its reference and translations, by name
let searchable; // the same in lower case, filled as it is needed
let found; // the lines that match, in their order

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Keeps the choice if it is still on offer, and otherwise takes the first preference that is. */
function offer(select, names, ...preferences) {
  const choice = [select.value, ...preferences].find((name) => names.includes(name));
  select.replaceChildren(...names.map((name) => new Option(name, name)));
  select.value = choice ?? names[0];
}

function chooseSplit() {
  texts = splits[byId("split").value];
  versions = { reference: texts.reference, ...texts.translations };
  searchable = new Map();
  const names = Object.keys(versions);
  offer(byId("baseline"), names, "greedy");
  offer(byId("gainer"), names, "bsr", names.at(-1));
  const boxes = names.map((name) => {
    const box = element("input", { type: "checkbox", value: name, checked: !hidden.has(name) });
    return element("label", {}, box, name);
  });
  byId("shown").replaceChildren(byId("shown").firstElementChild, ...boxes);
  find();
}

/** The two versions whose gain is being sorted by are shown whatever their boxes say. */
function shownNames() {
  const needed = [byId("baseline").value, sortsByGain() && byId("gainer").value];
  return Object.keys(versions).filter((name) => !hidden.has(name) || needed.includes(name));
}

function sortsByGain() {
  return ["gain", "loss"].includes(byId("order").value);
}

function gain(name, baseline, line) {
  const [own, base] = [name, baseline].map((each) => texts.rewards[each]?.[line] ?? null);
  return own === null || base === null ? null : own - base;
}

/** Lower case gives a final sigma at the end of a query, and a second dot to İ. */
function folded(text) {
  return text.normalize("NFC").toLowerCase().replaceAll("ς", "σ").replaceAll("i\u0307", "i");
}

/** By most of the letters. A browser goes by the first, which may be that of a foreign name. */
function directionOf(text) {
  const count = (letters) => text.match(letters)?.length ?? 0;
  return 2 * count(RIGHT_TO_LEFT) > count(/\p{L}/gu) ? "rtl" : "ltr";
}

function find() {
  const query = folded(byId("search").value.trim());
  found = [...texts.source.keys()];
  if (query) {
    const columns = [texts.source, ...shownNames().map((name) => versions[name])].map((column) => {
      if (!searchable.has(column)) searchable.set(column, column.map(folded));
      return searchable.get(column);
    });
    found = found.filter((line) => columns.some((column) => column[line].includes(query)));
  }
  const [order, gainer, baseline] = ["order", "gainer", "baseline"].map((id) => byId(id).value);
  const keys = texts.source.map((_, line) => {
    if (order === "line") return line;
    if (order === "length") return -texts.source_subwords[line];
    const gained = gain(gainer, baseline, line);
    return gained === null ? Number.MAX_VALUE : order === "gain" ? -gained : gained;
  });
  found.sort((a, b) => keys[a] - keys[b]);
  showPage(1);
}

function card(name, figures, text, content = text) {
  const heading = element("div", { className: "name" }, element("b", {}, name), ` ${figures}`);
  const body = element("p", text ? { dir: directionOf(text) } : { className: "empty" }, text ? content : "empty");
  return element("div", { className: "version" }, heading, body);
}

function versionCard(name, line) {
  const baseline = byId("baseline").value;
  const text = versions[name][line];
  const reward = texts.rewards[name]?.[line]?.toFixed(2) ?? "";
  if (name === baseline) return card(name, `${reward} (compared with)`, text);
  const gained = gain(name, baseline, line);
  const change = gained === null ? "" : ` (${gained < 0 ? "" : "+"}${gained.toFixed(2)})`;
  return card(name, reward + change, text, marked(text, versions[baseline][line]));
}

function showPage(wanted) {
  const pages = Math.max(1, Math.ceil(found.length / LINES_A_PAGE));
  const page = Math.min(pages, Math.max(1, Math.trunc(wanted) || 1));
  Object.assign(byId("page"), { value: page, max: pages });
  // A button that is really disabled would lose the keyboard's focus.
  byId("previous").ariaDisabled = page === 1;
  byId("next").ariaDisabled = page === pages;
  const counted = (count) => count.toLocaleString("en");
  const matching = `${counted(found.length)} of ${counted(texts.source.length)} sentences`;
  byId("count").textContent = `${matching}, page ${counted(page)} of ${counted(pages)}`;
  const lines = found.slice((page - 1) * LINES_A_PAGE, page * LINES_A_PAGE).map((line) => {
    const source = card(`line ${line + 1}`, "source", texts.source[line]);
    return element("div", { className: "line" }, source, ...shownNames().map((name) => versionCard(name, line)));
  });
  byId("lines").replaceChildren(...lines);
}

byId("split").addEventListener("change", chooseSplit);
byId("search").addEventListener("input", find);
for (const id of ["baseline", "order", "gainer"]) byId(id).addEventListener("change", find);
byId("shown").addEventListener("change", ({ target }) => {
  hidden[target.checked ? "delete" : "add"](target.value);
  find();
});
byId("page").addEventListener("change", () => showPage(byId("page").valueAsNumber));
byId("previous").addEventListener("click", () => showPage(byId("page").valueAsNumber - 1));
byId("next").addEventListener("click", () => showPage(byId("page").valueAsNumber + 1));
for (const cell of document.querySelectorAll(".prose td:last-child")) cell.dir = directionOf(cell.textContent);
offer(byId("split"), Object.keys(splits), "test");
chooseSplit();

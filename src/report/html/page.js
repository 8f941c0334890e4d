const byId = (id) => document.getElementById(id);
const findings = [...document.querySelectorAll(".cause > details")];
const causes = [...document.querySelectorAll(".cause")];
const FILTERS = ["words", "route", "verdict", "state"];

function searchedText(finding) {
  const messages = [...finding.querySelectorAll(".searched")].map((part) => part.textContent);
  return [finding.id, ...Object.values(finding.dataset), ...messages].join(" ").toLowerCase().replace(/\s+/g, " ");
}

// A quoted phrase and most words are sought in the text. An operator's name is not, since "mul" is in "matmul".
function has(finding, [, phrase, word]) {
  const lists = (key, name) => finding.dataset[key].toLowerCase().split(" ").includes(name);
  if (word?.startsWith("blames:")) return lists("blamed", word.slice("blames:".length));
  if (byId("words").dataset.operators.split(" ").includes(word)) return lists("ops", word);
  return searchedText(finding).includes((phrase ?? word).replace(/\s+/g, " "));
}

function isChosen(finding, key) {
  const { value } = byId(key);
  return value === "current" ? "current" in finding.dataset : ["", finding.dataset[key]].includes(value);
}

// Orders the causes by the row that stands for each, which is its first that is shown.
function arrange() {
  const { key, order } = document.querySelector("[data-order]")?.dataset ?? {};
  if (!key) return;
  const value = (cause) => cause.querySelector(":scope > :not([hidden])")?.dataset[key] ?? "";
  causes.sort((a, b) => order * value(a).localeCompare(value(b), "en", { numeric: true }));
  byId("findings").append(...causes);
}

// Sets the controls and the rows from one state, so that they cannot disagree.
function show(filters) {
  for (const id of FILTERS) byId(id).value = filters?.[id] ?? "";
  const terms = [...byId("words").value.toLowerCase().matchAll(/["“”]([^"“”]*)["“”]?|(\S+)/g)];
  for (const finding of findings) {
    finding.hidden = !(terms.every((term) => has(finding, term)) && FILTERS.slice(1).every((key) => isChosen(finding, key)));
  }
  for (const cause of causes) cause.hidden = [...cause.children].every((finding) => finding.hidden);
  const shown = (all) => all.filter((each) => !each.hidden).length;
  byId("count").value = `${shown(causes)} of ${causes.length} causes, ${shown(findings)} of ${findings.length} findings`;
  arrange();
}

const chosen = () => Object.fromEntries(FILTERS.map((id) => [id, byId(id).value]));

// The filters belong to the history's entry, and so come back with it.
function choose(filters) {
  show(filters);
  history.replaceState(filters, "");
}

function openLinked(hash) {
  const linked = findings.find((finding) => `#${finding.id}` === hash);
  if (!linked) return;
  if (linked.hidden) choose({});
  linked.open = true;
  linked.scrollIntoView();
}

// An entry with no filters yet is a new one: the page was opened, or a link was followed.
function arrive() {
  if (history.state) return show(history.state);
  choose(chosen());
  openLinked(location.hash);
}

function sort({ target: button }) {
  const order = button.dataset.order === "1" ? -1 : 1;
  for (const other of button.parentElement.children) delete other.dataset.order;
  button.dataset.order = order;
    arrange();
}

const ACTIONS = {
  filter(link, event) {
    event.preventDefault();
    choose({ ...link.dataset });
    document.querySelector(".filters").scrollIntoView();
  },
  async copy(button) {
    const text = button.closest(".file").querySelector("pre");
    try {
      await navigator.clipboard.writeText(text.textContent);
      button.textContent = "Copied";
    } catch {
      // A page that is served without TLS has no clipboard.
      text.parentElement.open = true;
      getSelection().selectAllChildren(text);
      button.textContent = "Selected: copy it now";
    }
    setTimeout(() => (button.textContent = "Copy"), 3000);
  },
  download(button) {
    const file = button.closest(".file");
    const href = `data:application/octet-stream,${encodeURIComponent(file.querySelector("pre").textContent)}`;
    Object.assign(document.createElement("a"), { href, download: file.dataset.name }).click();
  },
};

function click(event) {
  const { target } = event;
  const control = target.closest("[data-action]");
  if (control) return ACTIONS[control.dataset.action](control, event);
  // A link to the present address starts no new entry.
  if (target.closest("a")?.hash === location.hash) openLinked(location.hash);
}

for (const table of document.querySelectorAll(".model .scroll")) {
  table.scrollTop = (table.querySelector(".bad")?.offsetTop ?? 0) - table.clientHeight / 2;
}

if (findings.length > 0) {
  document.querySelector(".filters").addEventListener("input", () => choose(chosen()));
  for (const button of document.querySelectorAll(".heading button")) button.addEventListener("click", sort);
  addEventListener("click", click);
  addEventListener("popstate", arrive);
  arrive();
  if (!byId(location.hash.slice(1))?.hidden) openLinked(location.hash);
}

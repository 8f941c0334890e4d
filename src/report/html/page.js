const byId = (id) => document.getElementById(id);
const findings = [...document.querySelectorAll(".cause > details")];
const causes = [...document.querySelectorAll(".cause")];
const FILTERS = ["words", "route", "verdict"];

function searchedText(finding) {
  const messages = [...finding.querySelectorAll(".searched")].map((part) => part.textContent);
  return [finding.id, ...Object.values(finding.dataset), ...messages].join(" ").toLowerCase();
}

// Sets the controls and the rows from one state, so that they cannot disagree.
function show(filters) {
  for (const id of FILTERS) byId(id).value = filters?.[id] ?? "";
  const words = byId("words").value.toLowerCase().split(/\s+/);
  for (const finding of findings) {
    const text = searchedText(finding);
    const isChosen = (key) => ["", finding.dataset[key]].includes(byId(key).value);
    finding.hidden = !(words.every((word) => text.includes(word)) && ["route", "verdict"].every(isChosen));
  }
  for (const cause of causes) cause.hidden = [...cause.children].every((finding) => finding.hidden);
  byId("count").value = `${findings.filter((finding) => !finding.hidden).length} of ${findings.length} findings`;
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
  const { key } = button.dataset;
  const order = button.dataset.order === "1" ? -1 : 1;
  for (const other of button.parentElement.children) delete other.dataset.order;
  button.dataset.order = order;
  const compare = (a, b) => (Number.isNaN(a - b) ? a.localeCompare(b) : a - b);
  causes.sort((a, b) => order * compare(a.firstElementChild.dataset[key], b.firstElementChild.dataset[key]));
  byId("findings").append(...causes);
}

const ACTIONS = {
  async copy(file, button) {
    const text = file.querySelector("pre");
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
  download(file) {
    const href = `data:application/octet-stream,${encodeURIComponent(file.querySelector("pre").textContent)}`;
    Object.assign(document.createElement("a"), { href, download: file.dataset.name }).click();
  },
};

function click({ target }) {
  ACTIONS[target.dataset.action]?.(target.closest(".file"), target);
  // A link to the present address starts no new entry.
  if (target.closest("a")?.hash === location.hash) openLinked(location.hash);
}

if (findings.length > 0) {
  document.querySelector(".filters").addEventListener("input", () => choose(chosen()));
  for (const button of document.querySelectorAll(".heading button")) button.addEventListener("click", sort);
  addEventListener("click", click);
  addEventListener("popstate", arrive);
  arrive();
  if (!byId(location.hash.slice(1))?.hidden) openLinked(location.hash);
}

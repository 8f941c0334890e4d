const byId = (id) => document.getElementById(id);
const findings = [...document.querySelectorAll("#findings > details")];

function filter() {
  const words = byId("words").value.toLowerCase().split(/\s+/);
  for (const finding of findings) {
    const text = [finding.id, ...Object.values(finding.dataset)].join(" ").toLowerCase();
    const isChosen = (key) => ["", finding.dataset[key]].includes(byId(key).value);
    finding.hidden = !(words.every((word) => text.includes(word)) && ["route", "verdict"].every(isChosen));
  }
  byId("count").value = `${findings.filter((finding) => !finding.hidden).length} of ${findings.length}`;
}

function sort({ target: button }) {
  const { key } = button.dataset;
  const order = button.dataset.order === "1" ? -1 : 1;
  for (const other of button.parentElement.children) delete other.dataset.order;
  button.dataset.order = order;
  const compare = (a, b) => (Number.isNaN(a - b) ? a.localeCompare(b) : a - b);
  findings.sort((a, b) => order * compare(a.dataset[key], b.dataset[key]));
  byId("findings").append(...findings);
}

function openLinked() {
  const linked = findings.find((finding) => `#${finding.id}` === location.hash);
  if (linked) linked.open = true;
}

if (findings.length > 0) {
  document.querySelector(".filters").addEventListener("input", filter);
  for (const button of document.querySelectorAll(".heading button")) button.addEventListener("click", sort);
  addEventListener("hashchange", openLinked);
  filter();
  openLinked();
}

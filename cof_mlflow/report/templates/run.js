// Connects the controls and the page's address to the chart and the heat map.

const FIRST_CUES = 12, MOST_CARDS = 24, HEAT_SIDE = 10;
const FILTERS = ["label", "class", "position", "edit", "verdict", "only"];
const ONLY_NAMES = {misclassified: "Misclassified", corrected: "Corrected by the edit"};
const byId = id => document.getElementById(id);
const view = {open: null, allRows: false};

async function readData() {
  const text = atob(byId("data").textContent), bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function offerChoices(data) {
  const all = {only: ""}, distinct = values => [...new Set(values)];
  const choices = {
    label: distinct(stored(data, all, "cells").map(cell => cell.label)).sort(new Intl.Collator("en", {numeric: true}).compare),
    class: stored(data, all, "classes").map(group => group.class).filter(Boolean),
    position: data.positions,
    edit: distinct(stored(data, all, "cells").map(cell => cell.edit)).sort(),
    verdict: distinct([...data.labelVerdicts.verdict, ...data.classVerdicts.verdict, ...data.controlled ? ["too few"] : []]),
    only: Object.keys(data.scopes).filter(Boolean),
  };
  for (const name of FILTERS) {
    for (const choice of choices[name]) byId(name).append(new Option(name === "only" ? ONLY_NAMES[choice] : choice, choice));
    byId(name).disabled = !choices[name].length;
  }
}

function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  byId("controls").reset();
  for (const name of FILTERS) {
    if ([...byId(name).options].some(option => option.value === given.get(name))) byId(name).value = given.get(name);
  }
  for (const input of document.getElementsByName("frequency")) input.checked ||= input.value === given.get("frequency");
  Object.assign(view, {open: given.get("open"), allRows: given.has("all")});
}

function writeAddress(filters) {
  const state = {...filters, frequency: filters.frequency !== "when_present" && filters.frequency, open: view.open, all: view.allRows};
  try {
    history.replaceState(null, "", `#${new URLSearchParams(Object.entries(state).filter(([, value]) => value))}`);
  } catch {
    // A frame without an origin of its own, such as MLflow's, may have no address to write to.
  }
}

function command(data, filters) {
  const flags = ["frequency", ...FILTERS].filter(name => filters[name]).map(name => `--${name}=${quoted(filters[name])}`);
  return ["cof table", data.runId, ...flags].join(" ");
}

function whyEmpty(data, filters) {
  const chosen = FILTERS.filter(name => filters[name]);
  if (!chosen.length) return "The run edited no region.";
  const caption = name => `${byId(name).labels[0].textContent}: ${byId(name).selectedOptions[0].text}`;
  const culprit = chosen.findLast(name => countRows(data, {...filters, [name]: ""}).length);
  return `No row fits ${chosen.length > 1 ? "all of " : ""}${chosen.map(name => `“${caption(name)}”`).join(", ")}.`
    + (culprit && chosen.length > 1 ? ` There are rows without “${caption(culprit)}”.` : "");
}

function drawChart(data, filters, rows) {
  const cues = [...grouped(rows, row => row.label).values()], visible = view.allRows ? cues : cues.slice(0, FIRST_CUES);
  const largest = Math.max(...rows.map(row => row.flip));
  const drawRow = row => {
    const toggle = () => {
      view.open = view.open === row.key ? null : row.key;
      draw(data);
      [...byId("chart").querySelectorAll(".row button")].find(button => button.dataset.key === row.key).focus();
    };
    const line = chartRow(data, row, filters.frequency, largest, view.open === row.key, toggle);
    if (view.open !== row.key) return line;
    const cards = data.cards.filter(card => rowKey(card) === row.key && passes(card, filters, "position")
      && (!filters.class || card.classes.includes(filters.class)) && (!filters.only || card[filters.only]));
    return [line, detailRow(data, row, picturedFirst(cards), filters.position ? [] : countFlows(data, filters, row))];
  };
  byId("chart").replaceChildren(...visible.map(own => element("tbody", {}, cueHeading(data, own[0]), swayRow(own[0].judged), own.map(drawRow))));
  byId("status").textContent = !rows.length ? whyEmpty(data, filters)
    : `${visible.length} of ${count(cues.length, "cue")}, findings first. Choose an edit to see the images that it flips.`;
  byId("more").hidden = cues.length <= FIRST_CUES;
  byId("more").textContent = view.allRows ? "Show fewer" : "Show all";
}

const picturedFirst = cards => cards.sort((one, other) => !one.pictures.length - !other.pictures.length).slice(0, MOST_CARDS);

function drawHeat(data, filters, rows) {
  const isChosen = group => group.class === filters.class;
  const large = stored(data, filters, "classes").filter(group => group.class && group.size >= ENOUGH_IMAGES);
  const leading = [...large].sort((one, other) => isChosen(other) - isChosen(one) || other.size - one.size).slice(0, HEAT_SIDE);
  const classes = large.filter(group => leading.includes(group));
  const columns = classes.map(group => grouped(countRows(data, {...filters, class: group.class, verdict: ""}), rowKey));
  const isTelling = cell => cell?.present >= ENOUGH_IMAGES;
  const lines = rows.map(row => [row, columns.map(column => column.get(row.key)?.[0])]).filter(([, cells]) => cells.some(isTelling)).slice(0, HEAT_SIDE);
  const largest = filters.frequency === "count" ? Math.max(...lines.flatMap(([, cells]) => cells.map(cell => cell?.value || 0))) : 1;
  const heading = (group, at) => element("th", {scope: "col"}, element("button", {
    type: "button", title: group.class, "aria-pressed": isChosen(group),
    onclick() {
      byId("class").value = isChosen(group) ? "" : group.class;
      draw(data);
      byId("heat").querySelectorAll("button")[at]?.focus();
    },
  }, group.class), small(count(group.size, "image")));
  byId("by-class").hidden = classes.length < 2 || !lines.length;
  byId("heat").replaceChildren(
    element("thead", {}, element("tr", {}, element("td", {}), classes.map(heading))),
    element("tbody", {}, lines.map(([row, cells]) => element("tr", {},
      element("th", {scope: "row"}, `${row.label} · ${row.edit}`), cells.map(cell => heatCell(cell, filters.frequency, largest))))));
}

function drawFragile(data) {
  byId("fragile").hidden = !data.fragile.length;
  byId("fragile").append(...data.fragile.map(image => {
    const cards = picturedFirst(data.cards.filter(card => card.image_id === image.image_id && card.role === "segment"));
    const picture = cards[0]?.pictures.length > 0 && element("img", {src: data.pictures[cards[0].pictures[0]], alt: ""});
    const heading = element("summary", {}, picture, bold(`${image.flips} of its ${image.tried} edits flip it`), ` ${image.image_id}`);
    return element("details", {}, heading, cardGrid(data, cards));
  }));
}

function draw(data) {
  const chosen = document.querySelector("[name=frequency]:checked");
  const filters = {frequency: chosen.value, ...Object.fromEntries(FILTERS.map(name => [name, byId(name).value]))};
  const rows = countRows(data, filters);
  byId("meaning").replaceChildren(bold(chosen.value), `: ${chosen.dataset.meaning}.`);
  byId("command").textContent = command(data, filters);
  drawChart(data, filters, rows);
  drawHeat(data, filters, rows);
  writeAddress(filters);
}

// MLflow's frame has no address of its own, so these scroll, and are no links.
function offerSections() {
  document.querySelector("nav").replaceChildren(...[...document.querySelectorAll("section:not([hidden]) > h2")].map(heading =>
    element("button", {type: "button", onclick() {
      Object.assign(heading, {tabIndex: -1}).focus({preventScroll: true});
      heading.scrollIntoView();
    }}, heading.textContent.split(",")[0])));
}

readData().then(data => {
  const after = change => () => {
    change();
    draw(data);
  };
  offerChoices(data);
  drawFragile(data);
  byId("controls").onchange = () => draw(data);
  byId("more").onclick = after(() => view.allRows = !view.allRows);
  byId("clear").onclick = after(() => {
    byId("controls").reset();
    Object.assign(view, {open: null, allRows: false});
  });
  (window.onhashchange = after(readAddress))();
  offerSections();
});

// Connects the controls to the chart, the heat map and the flows.

const FIRST_ROWS = 12, MOST_CARDS = 24, HEAT_SIDE = 10, MOST_FLOWS = 8;
const FILTERS = ["class", "position", "edit", "verdict", "only"];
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
    class: stored(data, all, "classes").map(group => group.class),
    position: data.positions,
    edit: distinct(stored(data, all, "cells").map(cell => cell.edit)).sort(),
    verdict: distinct([...data.labelVerdicts.verdict, ...data.classVerdicts.verdict, ...data.controlled ? ["too few"] : []]),
    only: Object.keys(data.scopes).filter(Boolean),
  };
  for (const name of FILTERS) {
    for (const choice of choices[name]) byId(name).append(new Option(choice, choice));
    byId(name).disabled = !choices[name].length;
  }
}

function command(data, filters) {
  const quoted = text => /^[\w:.,/-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
  const flags = ["frequency", "class", "edit", "only"].filter(name => filters[name]).map(name => `--${name}=${quoted(filters[name])}`);
  return ["cof table", data.runId, ...flags, ...filters.position ? ["--by=position"] : []].join(" ");
}

function drawChart(data, filters, rows) {
  const visible = view.allRows ? rows : rows.slice(0, FIRST_ROWS), largest = Math.max(...rows.map(row => row.flip));
  const body = byId("chart").tBodies[0];
  body.replaceChildren(...visible.flatMap((row, at) => {
    const toggle = () => {
      view.open = view.open === row.key ? null : row.key;
      draw(data);
      body.querySelectorAll(".row button")[at].focus();
    };
    const line = chartRow(row, filters.frequency, largest, view.open === row.key, toggle);
    return view.open === row.key ? [line, detailRow(row, ...samplesOf(data, filters, row), data.private)] : [line];
  }));
  const isCount = filters.frequency === "count";
  byId("scale").replaceChildren(...["0", isCount ? String(Math.max(0, largest)) : "100%"].map(end => element("span", {}, end)));
  byId("measure").textContent = isCount ? "Of segments edited" : "With 95% interval";
  byId("status").textContent = !rows.length ? "No edit was attempted in this selection."
    : `${visible.length} of ${rows.length} row${rows.length > 1 ? "s" : ""}, findings first. Choose a row to see its counterfactuals.`;
  byId("more").hidden = rows.length <= FIRST_ROWS;
  byId("more").textContent = view.allRows ? "Show fewer" : "Show all";
}

function samplesOf(data, filters, row) {
  const own = data.samples.filter(sample => sample.label === row.label);
  const fitting = own.filter(sample => !sample.donor_id && sample.edit === row.edit
    && passes(sample, filters, "class", "position") && (!filters.only || sample[filters.only]));
  return [
    fitting.sort((one, other) => !one.pictures - !other.pictures).slice(0, MOST_CARDS),
    own.filter(sample => sample.donor_id && (!filters.class || sample.donor_class === filters.class)),
  ];
}

function drawHeat(data, filters, rows) {
  const isChosen = group => group.class === filters.class;
  const bySize = [...stored(data, filters, "classes")].sort((one, other) => other.size - one.size);
  const others = bySize.filter(group => !isChosen(group)).slice(0, HEAT_SIDE - bySize.some(isChosen));
  const classes = stored(data, filters, "classes").filter(group => isChosen(group) || others.includes(group));
  const columns = classes.map(group => grouped(countRows(data, {...filters, class: group.class, verdict: ""}), rowKey));
  const lines = rows.slice(0, HEAT_SIDE).map(row => [row, columns.map(column => column.get(row.key)?.[0])]);
  const largest = Math.max(...lines.flatMap(([, cells]) => cells.map(cell => cell?.value || 0)));
  const heading = (group, at) => element("th", {scope: "col"}, element("button", {
    type: "button", title: group.class, "aria-pressed": isChosen(group),
    onclick() {
      byId("class").value = isChosen(group) ? "" : group.class;
      draw(data);
      byId("heat").querySelectorAll("button")[at].focus();
    },
  }, group.class), small(`n = ${group.size}`));
  const name = row => byId("edit").length > 2 ? `${row.label} · ${row.edit}` : row.label;
  byId("heat").replaceChildren(
    element("thead", {}, element("tr", {}, element("td", {}), classes.map(heading))),
    element("tbody", {}, lines.map(([row, cells]) => element("tr", {},
      element("th", {scope: "row"}, name(row)), cells.map(cell => heatCell(cell, filters.frequency, largest))))));
}

function drawFlows(data, filters, rows) {
  const open = rows.find(row => row.key === view.open), flows = countFlows(data, filters, open ? [open] : rows);
  const whose = open ? `of ${open.label}` : "in the chart";
  byId("flows-note").textContent = !flows.length ? `There are no counterfactuals ${whose}.`
    : `The ${total(flows, "count")} counterfactuals ${whose}, from class to class${flows.length > MOST_FLOWS ? `: the first ${MOST_FLOWS} of ${flows.length} routes` : ""}.`;
  byId("flows").replaceChildren(element("tbody", {}, flows.slice(0, MOST_FLOWS).map(flow => flowRow(flow, flows[0].count))));
}

function draw(data) {
  const chosen = document.querySelector("[name=frequency]:checked");
  const filters = {frequency: chosen.value, ...Object.fromEntries(FILTERS.map(name => [name, byId(name).value]))};
  const rows = countRows(data, filters);
  byId("meaning").replaceChildren(bold(chosen.value), `: ${chosen.dataset.meaning}.`);
  byId("command").textContent = command(data, filters);
  for (const part of [drawChart, drawHeat, drawFlows]) part(data, filters, rows);
}

readData().then(data => {
  offerChoices(data);
  byId("controls").onchange = () => draw(data);
  byId("more").onclick = () => {
    view.allRows = !view.allRows;
    draw(data);
  };
  draw(data);
});

// Builds the page's parts. Text only ever becomes text nodes, so no label can become markup.

const FIRST_CARDS = 4, MOST_FLOWS = 5;

function element(tag, properties, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name.includes("-")) node.setAttribute(name, value); else node[name] = value;
  }
  node.append(...children.flat(3).filter(child => child || child === 0));
  return node;
}

// Python rounds an exact half to the even digit, and toFixed rounds it up.
function percent(ratio, digits = 1) {
  if (ratio === null || Number.isNaN(ratio)) return "-";
  const value = 100 * ratio, halves = value * 2 ** (digits + 1), scaled = value * 10 ** digits;
  const isHalf = Number.isInteger(halves) && halves % 2 === 1;
  return `${(isHalf ? 2 * Math.round(scaled / 2) / 10 ** digits : value).toFixed(digits)}%`;
}

const small = (...text) => element("small", {}, ...text);
const bold = text => element("b", {}, text);
const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
const shown = (row, frequency, digits) => frequency === "count" ? String(row.value) : percent(row.value, digits);
const outOf = row => `${row.part} of ${count(row.whole, row.unit)}`;
const quoted = text => /^[\w:.,/-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;

function bar(ratio, [low, high] = [NaN, NaN]) {
  const interval = low >= 0 && element("div", {className: "interval", style: `left:${100 * low}%;right:${100 - 100 * high}%`});
  const filled = element("div", {className: "bar", style: `width:${100 * ratio || 0}%`});
  return element("td", {className: "plot"}, element("div", {className: "track"}, filled, interval));
}

function reason(data, judged) {
  if (judged.verdict === "too few") return `No verdict, because ${judged.not_tested_because ?? "no control was made for it"}.`;
  if (!judged.evidence) return "The part of an image that no mask covers. It gets no verdict.";
  const [value, low, high] = judged.by_scores ? [judged.score_gain, judged.score_gain_low, judged.score_gain_high]
    : [judged.effect - judged.control, judged.gain_low, judged.gain_high];
  const whole = (share, round) => `${round(100 * share) || 0}%`;  // Bounds are rounded outward, so that they still hold.
  const whose = judged.evidence_class && ` for ${judged.evidence_class}`;
  if (judged.control === null) return [bold(`Sway at most ${whole(high, Math.ceil)}`), whose,
    judged.is_part ? ". The surroundings as a whole are within the tolerance. Its edit below has no control, and so shows no shortcut." : ". Its edits flip so few images that they need no control."];
  const [effect, control] = [judged.effect, judged.control].map(share => Math.round(share * judged.trials));
  const change = judged.experiment.startsWith("take") ? "Taken away" : "Given to other images";
  const result = judged.experiment.endsWith("ranks") ? "lifted its class" : "turned the answer";
  return [bold(`${judged.by_scores ? "Sway in scores" : "Sway"} ${whole(value, Math.round)}`),
    judged.too_rare ? ` from only ${judged.copies} of the images` : ` (${whole(low, Math.floor)} to ${whole(high, Math.ceil)})`, whose,
    `. ${change}, it ${result} in ${effect} of ${count(judged.trials, "trial")}, and the control in ${control}.`];
}

function cueHeading(data, {label, judged}) {
  const guess = new Map(data.guesses).get(label);
  return element("tr", {className: "cue"}, element("th", {scope: "rowgroup", colSpan: 3},
    element("span", {className: "name"}, label), guess && small(guess),
    judged.verdict && element("span", {className: "verdict", "data-verdict": judged.verdict}, judged.verdict),
    data.controlled && element("span", {className: "reason"}, reason(data, judged))));
}

// The verdict is about this bar. The edits below it have no control, and may be about other images.
function swayRow(judged) {
  if (!judged.trials || judged.effect === null || judged.by_scores) return null;
  const sway = judged.effect - (judged.control ?? 0), interval = judged.too_rare ? undefined : [Math.max(judged.gain_low, 0), Math.max(judged.gain_high, 0)];
  return element("tr", {className: "side"}, element("th", {scope: "row"}, "sway"), bar(Math.max(sway, 0), interval),
    element("td", {className: "value"}, bold(percent(sway)), small(count(judged.trials, "trial"))));
}

function chartRow(data, row, frequency, largest, isOpen, toggle) {
  const interval = frequency === "count" ? undefined : row.interval();
  const range = interval?.[0] >= 0 && `${percent(interval[0])} to ${percent(interval[1])}`;
  const marks = {row: true, open: isOpen, rare: row.present < ENOUGH_IMAGES, "alarming-row": ALARMING.includes(row.judged.verdict)};
  return element("tr", {className: Object.keys(marks).filter(name => marks[name]).join(" "), onclick: toggle},
    element("th", {scope: "row"},
      element("button", {type: "button", "aria-expanded": isOpen, "aria-label": `${row.edit} on ${row.label}`, "data-key": row.key}, row.edit),
      small(new Map(data.effects).get(row.edit))),
    bar(frequency === "count" ? row.value / largest : row.value, interval),
    element("td", {className: "value"}, bold(shown(row, frequency)), small(outOf(row)), range && small(range)));
}

// parts.html has the same markup, for the cards that need no script.
function sampleCard(data, card) {
  const panels = card.captions.map(([heading, detail], at) => element("figure", {},
    element("figcaption", {}, bold(heading), small(detail)),
    at < card.pictures.length && element("button", {type: "button", className: "zoom", title: "Enlarge"},
      element("img", {src: data.pictures[card.pictures[at]], alt: heading}))));
  const redraw = !card.pictures.length && element("div", {}, small("To draw it: "),
    element("code", {}, `cof show --out picture.png ${data.runId} -- ${quoted(card.image_id)}`));
  return element("article", {className: "sample"}, element("h4", {}, card.heading), element("div", {className: "panels"}, panels), small(card.note), redraw);
}

function cardGrid(data, cards) {
  const grid = some => element("div", {className: "samples"}, some.map(card => sampleCard(data, card)));
  return [grid(cards.slice(0, FIRST_CARDS)), cards.length > FIRST_CARDS && element("details", {},
    element("summary", {}, `${cards.length - FIRST_CARDS} more`), grid(cards.slice(FIRST_CARDS)))];
}

function detailRow(data, row, cards, flows) {
  const routes = flows.filter(flow => flow.size > 1).slice(0, MOST_FLOWS);
  const listed = cards.length === row.flip ? "" : cards.length ? ` Here are ${cards.length} of those edits.` : " `cof images --flipped` lists those images.";
  return element("tr", {className: "detail"}, element("td", {colSpan: 3},
    element("p", {}, !row.flip ? "This edit never changed a prediction here."
      : `${count(row.flip, "edit")} in ${count(row.flipped, "image")} changed the prediction.${listed}`,
      row.moved > 0 && ` As a control, the same edit was made elsewhere ${count(row.moved, "time")}, and ${row.moved_flip} of those changed it.`),
    routes.length > 0 && element("p", {className: "flows"}, "The commonest changes: ",
      routes.map(flow => `${flow.class} → ${flow.edited_class} in ${count(flow.size, "image")}`).join("; "), "."),
    cardGrid(data, cards)));
}

function heatCell(row, frequency, largest) {
  if (!row || Number.isNaN(row.value)) return element("td", {title: "Under these filters, this edit was made in no image of this class"}, small("none"));
  if (row.present < ENOUGH_IMAGES) return element("td", {title: outOf(row)}, small(`${row.part} of ${row.whole}`));
  const depth = row.value / largest || 0;
  const style = `background:hsl(203 ${35 + 60 * depth}% ${96 - 72 * depth}%);color:${depth > 0.72 ? "#fff" : "#000"}`;
  return element("td", {style, title: outOf(row)}, shown(row, frequency, 0));
}

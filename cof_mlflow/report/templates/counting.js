// From the stored sums to the rows of `cof table`. Names are keys of Maps, never of objects, since they are users' text.

const SUMS = ["made", "flip", "present", "flipped", "squares", "moved", "moved_flip", "unit_sizes"];
const ALARMING = ["shortcut", "relied on", "suspected"];
const ENOUGH_IMAGES = 5;

function records(columns) {
  const names = Object.keys(columns);
  return columns[names[0]].map((_, at) => {
    const record = {};
    for (const name of names) record[name] = columns[name][at];
    return record;
  });
}

const total = (items, name) => items.reduce((sum, item) => sum + item[name], 0);
const rowKey = row => JSON.stringify([row.label, row.edit]);
const passes = (item, filters, ...names) => names.every(name => !filters[name] || item[name] === filters[name]);

function grouped(items, key) {
  const groups = new Map();
  for (const item of items) {
    const name = key(item);
    if (groups.has(name)) groups.get(name).push(item); else groups.set(name, [item]);
  }
  return groups;
}

function stored(data, filters, name) {
  const scope = data.scopes[filters.only];
  if (typeof scope[name] === "string") scope[name] = records(JSON.parse(scope[name]));
  return scope[name];
}

function verdictsOf(data, filters) {
  const judged = records(filters.class ? data.classVerdicts : data.labelVerdicts);
  const byLabel = new Map(judged.filter(row => passes(row, filters, "class")).map(row => [row.label, row]));
  return label => byLabel.get(label) ?? {verdict: data.controlled && label !== "unrecognised" ? "too few" : null};
}

// Cue, class, edit and images select before counting. Position and verdict only choose among the rows.
function countRows(data, filters) {
  const frequency = filters.frequency, verdictOf = verdictsOf(data, filters);
  const inClass = item => data.multilabel ? item.class === (filters.class || null) : passes(item, filters, "class");
  const cells = stored(data, filters, filters.position ? "placedCells" : "cells").filter(cell => inClass(cell) && passes(cell, filters, "label", "edit"));
  const products = [...["label", "edit"].filter(name => filters[name]), "products"].join("_");
  const images = total(stored(data, filters, "classes").filter(inClass), "size");
  const unitSize = total(stored(data, filters, "classes").filter(inClass), "unit_sizes") / images;
  const flips = total(cells, "flip"), flipSquares = total(cells, products);
  const rows = [...grouped(cells.filter(cell => passes(cell, filters, "position")), rowKey)].map(([key, parts]) => {
    const row = {key, label: parts[0].label, edit: parts[0].edit, judged: verdictOf(parts[0].label)};
    for (const name of SUMS) row[name] = total(parts, name);
    [row.part, row.whole, row.unit] = {
      count: [row.flip, row.made, "region"], share: [row.flip, flips, "flip"],
      of_images: [row.flipped, images, "image"], when_present: [row.flipped, row.present, "image"],
    }[frequency];
    row.value = frequency === "count" ? row.part : row.part / row.whole;
    const size = frequency === "when_present" ? row.unit_sizes / row.present : unitSize;
    row.interval = () => frequency === "share"
      ? shareInterval(row.flip, flips, row.squares, total(parts, products), flipSquares, size)
      : ratioInterval(row.part / size, row.whole / size);
    return row;
  });
  const concerns = data.labelVerdicts.label;  // The gravest is first.
  const place = row => ALARMING.includes(row.judged.verdict) ? concerns.indexOf(row.label) - concerns.length
    : Number(row.present < ENOUGH_IMAGES && frequency === "when_present");
  return rows.filter(row => passes(row.judged, filters, "verdict")).sort((one, other) =>
    place(one) - place(other) || (other.value || 0) - (one.value || 0) || other.flip - one.flip
    || other.present - one.present || (one.key < other.key ? -1 : 1));
}

// The changes of class in one row, each with its number of images.
function countFlows(data, filters, row) {
  return stored(data, filters, "flows").filter(flow => rowKey(flow) === row.key && passes(flow, filters, "class"))
    .sort((one, other) => other.size - one.size);
}

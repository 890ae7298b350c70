version: 1
name: default
segmenters:
- {kind: grid, name: 'grid:3', cells: 3}
labels:
  unrecognised: false
  merge: {}
  keep: []
  drop: []
  min_area: 0.0
  dilate: 0
edits:
- {kind: fill, name: 'fill:blue', colour: blue}
edits_by_label: {}
looks: []
probes: []
vocabulary: []
expect:
  '*': [centre]
search: [single]
sets: {budget: 100, target: null}
controls: true
control_calls: null
tolerance: 0.25
seed: 0
classifier: {preprocess: null, mean: null, std: null, resize: null, crop: null, interpolation: null, layout: null, channels: null,
  classes: null, check_class_order: null, input: null, outputs: null, threshold: null, output: null}
columns:
  image: null
  classes: []
  group: null
  unit: null
window: null

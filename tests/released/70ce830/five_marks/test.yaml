version: 1
name: default
segmenters:
- {kind: python, name: 'python:find', file: null, function: find, cache: null}
labels:
  unrecognised: false
  merge: {}
  keep: []
  drop: []
  min_area: 0.0
  dilate: 0
edits:
- {kind: fill, name: 'fill:90,90,90', colour: 'rgb(90,90,90)'}
edits_by_label: {}
looks: []
expect:
  '*': [animal]
search: [single]
sets: {budget: 100, target: null}
controls: true
control_calls: null
seed: 0
classifier: {preprocess: null, mean: null, std: null, resize: null, crop: null, layout: null, channels: null, classes: null,
  input: null, outputs: null, threshold: null, output: null}
columns:
  image: null
  classes: []
window: null

version: 1
name: scan
segmenters:
- kind: discover
  name: discover
  run: null
  backbone: /srv/cof/backbone
  revision: null
  sample: 400
  suggest_names: false
  fitted_on: [867ac4283615c620b5d72c7c0badb487]
  concepts:
  - number: 1
    name: logo
    kind: artefact
    layer: mark
    candidates: 1
    detectors: [ozpPt35C+bv1KFE5xzysPTi6YcDRvl88db9WPLQ41L97ram+rTJIPSa9m78fNIY0w7x7tRs9oDx+vRVBq8GZts07HDvlN+W9cD9cNrYo1TZbNNYrIrkZLXi+yz3oOEko8cQ=]
  - number: 2
    name: null
    kind: artefact
    layer: mark
    candidates: 1
    detectors: [aa9/N2u0qLirrQYvPrhIsLuup7nfNoy34LfqsYU6z7mKMG8w1CfhL5e1hbV1KAywvTlCNGCk1rEEtg86ejmTM0Q2ha1AuvCx0i+4NhU1MjKWOZgoZJ44sLq55DdKHMEwcMU=]
  - number: 3
    name: null
    kind: background
    layer: scenery
    candidates: 1
    detectors: [PjS6KWa3HDc6qhGn1zFvsQQ3JrVIJHQ1kaviuDY4RTWeMQoyXbbfJqY0+LMwNeixNLRkM2wxMjV1t7OsW7IWuJK3yzIRNAe4gbSENhK1ETOrNrE1H7PiMMqoiLFmt5Ux20U=]
  - number: 4
    name: null
    kind: background
    layer: scenery
    candidates: 1
    detectors: [IjVjNIG1lLSRMUgoGK4oH4s0jrIMuS8wsChVJQ8z7isFsaAsaq+PtGkuhyuZLCm0CbJ7n94vwDZFILA1EbN/MIQ0P6yXoHYz47ieLv6qY7EXswe3BDQoOTC1ILlZLYc6Kkk=]
labels:
  unrecognised: false
  merge: {}
  keep: []
  drop: []
  min_area: 0.0
  dilate: 0
edits:
- {kind: blur, name: blur, sigma: null}
edits_by_label:
  logo:
  - {kind: inpaint, name: inpaint, radius: 3.0}
  concept-2:
  - {kind: inpaint, name: inpaint, radius: 3.0}
looks: [look-sharpness]
probes: [ruler]
vocabulary: []
expect:
  '*': [concept-3, concept-4]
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

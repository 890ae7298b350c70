# With the paper's own segmenter, this would be `segmenters: [panoptic]`.
version: 1
segmenters:
  - kind: prompt
    words: [person, sky, grass, tree, water, road, snow, rock, building, sand, car, motorcycle, truck]
labels: {unrecognised: true}
edits: [blur]
expect: {"*": [person], racing: [car, motorcycle, truck]}

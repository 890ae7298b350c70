# horse_zebra.py copies this file next to marks.json, the exact masks of the planted watermarks.
# The paper's own tools would be `panoptic` and {kind: prompt, words: [watermark], mode: accurate}, and `diffusion`.
version: 1
name: scene
segmenters:
  - masks:marks.json
  - kind: prompt
    words: [horse, zebra, person, sky, grass, tree, water, road, snow, rock, building, sand, fence]
labels: {unrecognised: false}
edits: [blur]
edits_by_label: {watermark: [inpaint]}
expect: [horse, zebra]

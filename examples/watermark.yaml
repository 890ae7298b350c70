# The planted marks alone. It needs no segmentation model, so even the quick size runs it on every training image.
version: 1
segmenters: [masks:marks.json]
labels: {unrecognised: false}
edits: [inpaint]

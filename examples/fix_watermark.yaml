version: 1
segmenters: [python:find_mark.py:segments]
edits: [blur]
edits_by_label: {watermark: [inpaint]}
expect: [centre]

# The ten class colours are evenly spaced hues, so a turn of 36 degrees gives the next class's colour.
version: 1
segmenters: [background]
edits: [hue:36]

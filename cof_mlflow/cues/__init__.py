"""The kinds of cue, and how each is given to an image or taken from it. Trials, pictures and repairs all use these."""

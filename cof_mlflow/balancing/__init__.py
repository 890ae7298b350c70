"""Training pictures in which a cue says nothing about the class."""

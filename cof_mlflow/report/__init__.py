"""Tables, charts and pictures for people to read."""

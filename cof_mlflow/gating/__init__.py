"""Decides whether a version may be promoted. A package called `gate` would hide the public function of that name."""

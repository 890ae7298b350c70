"""Decides whether a version may be promoted: pure functions from its history and a policy to coded reasons.

A package called `gate` would hide the public function of that name.
"""

"""Trains a model on balanced pictures until its shortcuts no longer sway it.

A package called `repair` would hide the public function of that name.
"""

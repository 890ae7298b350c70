"""The plan of trials, the interval and the rule: pure functions. docs/verdicts.md states them."""

"""The interval, the one rule and the budget: pure functions of trials. docs/verdicts.md states the rule."""

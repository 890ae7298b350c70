"""CoF tables, verdicts, comparisons and the gate's checks: pure functions of a run's data frames."""

"""The search for counterfactuals: edit each segment, classify again, record every attempt."""

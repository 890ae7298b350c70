"""Any model as one thing: pictures in, classes and probabilities out."""

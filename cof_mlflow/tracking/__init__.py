"""Everything that talks to the MLflow tracking server and model registry."""

# Set by our own MLproject entry points. MLFLOW_RUN_ID alone may belong to a user's training project.
PROJECT_RUN_VARIABLE = "COF_PROJECT_RUN_ID"

"""Pictures of datasets and predictions."""

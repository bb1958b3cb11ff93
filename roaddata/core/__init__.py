"""Datasets, masks, image files, safe outputs and the parallel map."""

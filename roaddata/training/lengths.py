"""The settings that say how long a run is, apart from torch so that the command line may ask."""

LENGTHS = ("epochs", "steps", "minutes")

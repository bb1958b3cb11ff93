"""Distance spectra: exact ground truth, in memory and in files."""

from roaddata.spectra.fields import Spectra, distance_spectra

__all__ = ["Spectra", "distance_spectra"]

"""Distance spectra: exact ground truth, in memory and in files."""

from roaddata.spectra.export import save_spectra, scene_spectra
from roaddata.spectra.fields import Spectra, distance_spectra
from roaddata.spectra.files import read_spectra

__all__ = ["Spectra", "distance_spectra", "read_spectra", "save_spectra", "scene_spectra"]

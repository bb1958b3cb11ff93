"""Pictures and pages of datasets, runs and ablations. Nothing here needs torch."""

from roaddata.report.examples import save_examples
from roaddata.report.maps import spectrum_picture
from roaddata.report.run import write_run_page
from roaddata.report.table import table_page
from roaddata.report.writing import write_report

__all__ = ["save_examples", "spectrum_picture", "table_page", "write_report", "write_run_page"]

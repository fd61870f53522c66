"""The report class of each problem setting."""

from ctbench.analysis.dose import DoseResult
from ctbench.analysis.instrument import InstrumentResult
from ctbench.analysis.report.arms import ArmsReport
from ctbench.analysis.report.dose import DoseReport
from ctbench.analysis.report.instrument import InstrumentReport
from ctbench.analysis.report.interface import Report
from ctbench.analysis.result import AnalysisResult
from ctbench.analysis.study_result import StudyResult

REPORT_TYPES: dict[type[StudyResult], type[Report]] = {
    AnalysisResult: ArmsReport,
    DoseResult: DoseReport,
    InstrumentResult: InstrumentReport,
}


def build_report(result: StudyResult) -> Report:
    """Return the report on `result`."""
    return REPORT_TYPES[type(result)](result)

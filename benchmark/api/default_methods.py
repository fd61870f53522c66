"""The methods that `fit` and `run --data` use on a table if the user names none, by problem setting."""

from ctbench.contracts import DoseSample, InstrumentSample, Sample, SurvivalSample

SETTING_OPTIONS: dict[type[Sample], str] = {
    SurvivalSample: "--event and --horizon",
    DoseSample: "--dose",
    InstrumentSample: "--instrument",
}
ARM_METHODS = ("average", "ridge", "t_learner", "mlp", "poem")
RUN_METHODS: dict[type[Sample], tuple[str, ...]] = {
    Sample: ARM_METHODS,
    SurvivalSample: (*ARM_METHODS, "cox_t_learner"),
    DoseSample: ("dose_unadjusted", "dose_ridge", "dose_boosting"),
    InstrumentSample: ("complier_average", "two_stage_least_squares", "complier_learner"),
}
FIT_METHODS: dict[type[Sample], str] = {
    Sample: "ensemble",
    SurvivalSample: "ensemble",
    DoseSample: "dose_ridge",
    InstrumentSample: "complier_learner",
}

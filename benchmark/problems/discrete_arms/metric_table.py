"""The metrics of the discrete-arms setting. `metrics` computes them from the truth, and `held_out` from real data."""

from ctbench.problems.interface import Metric

METRICS = {
    "pehe": Metric("root PEHE", "effects", "lower", minimum=0.0),
    "pehe_in": Metric("root PEHE in sample", "effects", "lower", minimum=0.0),
    "ate_error": Metric("error of the average effect", "effects", "lower", minimum=0.0),
    "ate_error_in": Metric("error of the average effect in sample", "effects", "lower", minimum=0.0),
    "ate_bias": Metric("bias of the average effect", "effects", 0.0),
    "calibration_error": Metric("calibration error", "effects", "lower", minimum=0.0),
    "rate": Metric("RATE", "effects", "higher"),
    "coverage": Metric(
        "coverage of individual effects", "intervals", 0.95, is_proportion=True, minimum=0.0, maximum=1.0
    ),
    "width": Metric("width for individual effects", "intervals", "lower", minimum=0.0),
    "interval_score": Metric("interval score", "intervals", "lower", minimum=0.0),
    "ate_covered": Metric(
        "coverage of the average effect", "intervals", 0.95, is_proportion=True, minimum=0.0, maximum=1.0
    ),
    "ate_width": Metric("width for the average effect", "intervals", "lower", minimum=0.0),
    "ate_interval_score": Metric("interval score of the average effect", "intervals", "lower", minimum=0.0),
    "accuracy": Metric("accuracy", "policy", "higher", is_proportion=True, minimum=0.0, maximum=1.0),
    "kappa_coefficient": Metric("kappa coefficient", "policy", "higher", is_proportion=True, maximum=1.0),
    "value": Metric("true value", "policy", "outcome"),
    "regret": Metric("regret", "policy", "lower", minimum=0.0),
    "value_dr": Metric("doubly robust value", "policy", "outcome"),
    "value_direct": Metric("direct value estimate", "policy", "outcome"),
    "value_ips": Metric("inverse-propensity value", "policy", "outcome"),
    "value_snips": Metric("self-normalised value", "policy", "outcome"),
    "gain": Metric("gain over the best single arm", "policy", "higher"),
    "gain_over_practice": Metric("gain over current practice", "policy", "higher"),
    "gain_over_random": Metric("gain over the same arms given at random", "policy", "higher"),
    "r_loss": Metric("R-loss", "effects", "lower", minimum=0.0),
    "q": Metric("Q", "effects", "lower"),
    "calibration_loss": Metric("calibration loss", "effects", "lower"),
    "qini": Metric("Qini coefficient", "effects", "higher"),
    "ess": Metric("effective sample size", "policy", "higher", minimum=0.0),
    "entropy": Metric("entropy of the logged arms", "policy", "higher", minimum=0.0),
}

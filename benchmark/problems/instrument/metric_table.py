"""The metrics of the instrument setting."""

from ctbench.problems.interface import Metric

RANKING = "instruments"
METRICS = {
    "complier_rmse": Metric("RMSE of the compliers' effect", "effects", "lower", minimum=0.0, setting_ranking=RANKING),
    "complier_average_error": Metric("error of the compliers' average effect", "effects", "lower", minimum=0.0),
    "complier_regret": Metric("regret among compliers", "policy", "lower", minimum=0.0, setting_ranking=RANKING),
    "complier_loss": Metric("complier loss", "effects", "lower"),
    "offer_gain": Metric("gain over offering to nobody", "policy", "higher"),
}

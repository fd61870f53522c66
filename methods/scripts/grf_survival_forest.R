# grf's causal survival forest.
library(grf)
source("grf_predictions.R")

# grf rounds a time down to its grid, so the grid holds the first time after the horizon too.
select_grid <- function(time, horizon, size) {
  if (length(unique(time)) <= size) return(NULL)
  early_times <- quantile(pmin(time, horizon), seq(0, 1, length.out = size), type = 1, names = FALSE)
  sort(unique(c(early_times, horizon, head(sort(time[time > horizon]), 1))))
}

fit <- function(train, validation, parameters, seed) {
  is_rmst <- train$target == "rmst"
  time <- if (is_rmst) pmin(train$time, train$horizon) else train$time
  causal_survival_forest(
    train$x, train$time, train$t, train$event,
    W.hat = train$propensity[, 2],
    target = if (is_rmst) "RMST" else "survival.probability",
    horizon = train$horizon,
    failure.times = select_grid(time, train$horizon, parameters$grid_times),
    sample.weights = train$weights,
    clusters = train$clusters,
    num.trees = parameters$trees,
    min.node.size = parameters$min_node_size,
    sample.fraction = parameters$sample_fraction,
    num.threads = 1,
    seed = seed
  )
}

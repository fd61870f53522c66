# grf's causal forest for two arms, and its multi-arm forest for more.
library(grf)
source("grf_predictions.R")

fit <- function(train, validation, parameters, seed) {
  is_two_armed <- train$n_arms == 2
  grow_forest <- if (is_two_armed) causal_forest else multi_arm_causal_forest
  grow_forest(
    train$x, train$y, if (is_two_armed) train$t else factor(train$t),
    W.hat = if (is_two_armed) train$propensity[, 2] else train$propensity,
    sample.weights = train$weights,
    clusters = train$clusters,
    num.trees = parameters$trees,
    min.node.size = parameters$min_node_size,
    sample.fraction = parameters$sample_fraction,
    honesty = parameters$honesty,
    honesty.fraction = parameters$honesty_fraction,
    num.threads = 1,
    seed = seed
  )
}

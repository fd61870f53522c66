# The prediction functions of grf's forests for effects.
predict_effects <- function(model, x) {
  matrix(predict(model, x, num.threads = 1)$predictions, nrow(x))
}

predict_intervals <- function(model, x) {
  prediction <- predict(model, x, estimate.variance = TRUE, num.threads = 1)
  effects <- matrix(prediction$predictions, nrow(x))
  errors <- sqrt(matrix(prediction$variance.estimates, nrow(x)))
  # grf's AIPW estimate is of the training rows, so it moves by the forest's difference between them and x.
  aipw <- as.list(suppressWarnings(average_treatment_effect(model)))
  training_effects <- matrix(model$predictions, nrow(model$X.orig))
  weights <- if (is.null(model$sample.weights)) rep(1, nrow(training_effects)) else model$sample.weights
  average <- aipw$estimate + colMeans(effects) - apply(training_effects, 2, weighted.mean, weights)
  average_error <- aipw$std.err
  if (!all(is.finite(c(average, average_error)))) {  # an estimated propensity is exactly 0 or 1
    average <- colMeans(effects)
    average_error <- sqrt(colMeans(errors^2))
  }
  list(
    low = effects - 1.96 * errors,
    high = effects + 1.96 * errors,
    average_low = average - 1.96 * average_error,
    average_high = average + 1.96 * average_error
  )
}

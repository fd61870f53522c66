# Writes integer64.rds with R, bit64 and nanotime, since no Python library writes their classes.
library(bit64)

amounts <- c("100", "250", NA, "-5", "0", "-1", "9007199254740993", "9218868437227407266", "-9223372036854775807")
table <- data.frame(amount = as.integer64(amounts))
table$as_is <- I(table$amount)
table$seen <- nanotime::nanotime(as.integer64(c(NA, 1:8)) * 86400 * 1e9)
saveRDS(table, "integer64.rds")

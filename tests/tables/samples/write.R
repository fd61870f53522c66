# Writes trial.rds and trial.sas7bdat with R and haven, since no Python library writes them as R does.
library(haven)

row <- 1:24
trial <- tibble::tibble(
  arm = labelled(rep(c(2, 1), 12), c(Placebo = 2, Drug = 1)),
  smoker = labelled_spss(rep(c(1L, 2L, 9L, NA), each = 6), c(Yes = 1L, No = 2L, Unsure = 9L), na_values = 9L),
  age = labelled_spss(c(998, 40 + row[-1] %% 7), c(Withheld = 998), na_range = c(900, 999)),
  stage = factor(rep(c("late", "early", NA), 8), c("late", "early"), ordered = TRUE),
  sex = labelled(rep(c("f", "m", "m"), each = 8), c(Female = "f", Male = "m")),
  urban = c(NA, row[-1] %% 3 == 0),
  visits = c(row[-1] %% 5L, NA),
  seen = as.Date("2020-01-01") + c(NA, row[-1] %% 4),
  y = (row * 7) %% 11 + 0.5
)
saveRDS(trial, "trial.rds")

# formats.sas7bcat, which ReadStat's C library wrote, holds the format ARM: 1 is Drug, and 2 is Placebo.
sas <- zap_labels(trial)[c("arm", "age", "sex", "seen", "y")]
attr(sas$arm, "format.sas") <- "ARM"
write_sas(sas, "trial.sas7bdat")

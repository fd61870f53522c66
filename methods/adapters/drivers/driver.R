# Serves ctbench's requests with the functions of an R script. It needs only jsonlite.
local({
  get_array_path <- function(name) file.path(Sys.getenv("CTBENCH_ARRAYS"), paste0(name, ".f64"))

  read_array <- function(name) {
    path <- get_array_path(name)
    if (!file.exists(path)) return(NULL)
    numbers <- readBin(path, "double", file.size(path) / 8, endian = "little")
    values <- numbers[-seq_len(1 + numbers[1])]
    if (numbers[1] == 1) values else matrix(values, numbers[2], numbers[3], byrow = TRUE)
  }

  write_array <- function(name, values) {
    values <- if (is.data.frame(values)) as.matrix(values) else as.array(values)
    writeBin(as.double(c(length(dim(values)), dim(values), aperm(values))), get_array_path(name), endian = "little")
  }

  read_sample <- function(part, request) {
    array_names <- c("x", "t", "y", "weights", "propensity", "clusters", names(request$extra_arrays))
    arrays <- sapply(array_names, function(name) read_array(paste0(part, ".", name)), simplify = FALSE)
    if (is.null(arrays$x)) NULL else c(arrays, request$sample)
  }

  handle_request <- function(request) {
    rm(list = intersect(as.character(unlist(request$release)), names(models)), envir = models)
    set.seed(request$seed %% 2^31)
    script_function <- get0(request[["function"]], globalenv(), mode = "function", inherits = FALSE)
    if (is.null(script_function)) stop("the script defines no function ", request[["function"]], call. = FALSE)
    model_id <- as.character(request$model)
    if (request[["function"]] == "fit") {
      # Arguments are lazy, and their files are gone once the request is answered.
      train <- read_sample("train", request)
      validation <- read_sample("validation", request)
      models[[model_id]] <- script_function(train, validation, request$parameters, request$seed)
    } else {
      result <- script_function(models[[model_id]], read_array("x"))
      if (!is.list(result) || is.data.frame(result)) result <- list(result = result)
      for (name in names(result)) write_array(name, result[[name]])
    }
    "{}"
  }

  describe_error <- function(error) {
    call <- conditionCall(error)
    location <- if (is.null(call)) "" else paste0(" (in ", deparse(call)[1], ")")
    jsonlite::toJSON(list(error = paste0(conditionMessage(error), location)), auto_unbox = TRUE)
  }

  options(warn = 1)
  loadNamespace("jsonlite")
  source(commandArgs(trailingOnly = TRUE)[1], encoding = "UTF-8")
  models <- new.env()
  requests <- file("stdin", "r")
  replies <- file(Sys.getenv("CTBENCH_REPLIES"), "w", raw = TRUE)
  reply <- "{}"
  repeat {
    writeLines(reply, replies)
    flush(replies)
    line <- readLines(requests, 1)
    if (length(line) == 0) break
    reply <- tryCatch(handle_request(jsonlite::fromJSON(line)), error = describe_error)
  }
}, envir = new.env(parent = baseenv()))

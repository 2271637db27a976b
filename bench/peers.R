# The R peers. Each job prints what it timed as "name value" and leaves its answer in a file.
arguments <- commandArgs(TRUE)
job <- arguments[1]
prefix <- arguments[2]
suppressMessages(library(gaston))
setThreadOptions(parallel::detectCores())
options(gaston.verbose = FALSE)

report <- function(name, value) cat("\n", name, " ", value, "\n", sep = "")
seconds <- function(expression) system.time(expression)[["elapsed"]]
values <- function(suffix) as.matrix(read.delim(paste0(prefix, suffix))[, -(1:2)])
save_table <- function(x, path) write.table(x, path, sep = "\t", quote = FALSE, row.names = FALSE)
centred <- function(genotypes) {
  genotypes@sigma <- rep(1, ncol(genotypes))
  standardize(genotypes) <- "mu_sigma"
  x <- as.matrix(genotypes)
  for (snp in which(genotypes@snps$NAs > 0)) x[is.na(x[, snp]), snp] <- 0
  x
}

if (job == "linear") {
  genotypes <- read.bed.matrix(prefix)
  standardize(genotypes) <- "p"
  report("seconds", seconds(scan <- association.test(genotypes, c(values(".y")), cbind(1, values(".c24")), method = "lm")))
  save_table(scan[c("id", "p")], "gaston.tsv")
}

if (job == "bayesc") {
  # Arguments: iterations, burn-in, and the share of SNPs in the model or NA to estimate it and keep every
  # draw, or "free" to estimate it and keep none.
  y <- c(values(".y"))
  x <- centred(read.bed.matrix(prefix))
  if (anyNA(y)) x <- x[!is.na(y), ]
  y <- y[!is.na(y)]
  iterations <- as.integer(arguments[3])
  share <- suppressWarnings(as.numeric(arguments[5]))
  term <- list(X = x, model = "BayesC", saveEffects = arguments[5] == "NA")
  if (!is.na(share)) term <- c(term, probIn = share, counts = 1e9)
  set.seed(1)
  log <- capture.output(fit <- BGLR::BGLR(y, ETA = list(term), nIter = iterations, burnIn = as.integer(arguments[4]), thin = 1, saveAt = "bglr_"), type = "message")
  sweeps <- as.numeric(sub(".*Time/Iter=", "", grep("Time/Iter", log, value = TRUE)))
  report("seconds", mean(tail(sweeps, iterations - as.integer(arguments[4]))))
  report("residual_scale", fit$S0)
  report("effect_scale", fit$ETA[[1]]$S0)
  report("ve", fit$varE)
  save_table(data.frame(g = fit$yHat), "bglr.tsv")
  if (term$saveEffects) {
    vg <- apply(tcrossprod(x, BGLR::readBinMat("bglr_ETA_1_b.bin")), 2, var)
    ve <- tail(scan("bglr_varE.dat", quiet = TRUE), length(vg))
    save_table(data.frame(h2 = vg / (vg + ve), pi = tail(read.table("bglr_ETA_1_parBayesC.dat")[, 1], length(vg))), "bglr.trace.tsv")
  }
}

if (job == "glmnet") {
  genotypes <- read.bed.matrix(prefix)
  x <- centred(genotypes)
  family <- arguments[3]
  y <- c(values(if (family == "binomial") ".case" else ".y"))
  invisible(loadNamespace("glmnet"))
  report("seconds", seconds(fit <- glmnet::glmnet(x, y, family = family, alpha = 0.5, lambda.min.ratio = 0.1)))
  save_table(data.frame(penalty = fit$lambda), "glmnet.penalties.tsv")
  save_table(data.frame(score = c(x %*% fit$beta[, length(fit$lambda)])), "glmnet.tsv")
}

if (job == "study") {
  # One fold of the selection study, as people script it: GRAMMAR ranks, then a GRM and REML for each size.
  y <- c(values(".y"))
  ids <- read.delim(paste0(prefix, ".y"))[, 1:2]
  test <- c(values(".folds")) == 1
  plink <- function(..., before = "") stopifnot(system(paste(before, "plink2 --bfile", prefix, ..., "--out script"), ignore.stdout = TRUE) == 0)
  grm <- function(...) {
    plink("--make-rel meanimpute square bin", ...)
    matrix(readBin("script.rel.bin", "double", length(y)^2), length(y))
  }
  # gaston's eigen route is its quickest for one variance component.
  reml <- function(k) lmm.diago(y[!test], eigenK = eigen(k[!test, !test], symmetric = TRUE), verbose = FALSE)
  accuracy <- function(k, fit) cor(y[test], k[test, !test] %*% fit$Py)
  report("once", seconds(full <- grm()))
  report("per_fold", seconds({
    null <- reml(full)
    r <- accuracy(full, null)
    save_table(cbind(ids[!test, ], e = c(null$Py)), "script.residuals")
    plink("--pheno script.residuals --glm allow-no-covars", before = "OPENBLAS_NUM_THREADS=1")
    scan <- read.delim("script.e.glm.linear")
    ranked <- scan$ID[order(scan$P)]
    for (size in as.integer(arguments[-(1:2)])) {
      writeLines(ranked[1:size], "script.snps")
      k <- grm("--extract script.snps")
      r <- c(r, accuracy(k, reml(k)))
    }
  }))
  save_table(data.frame(size = c("all", arguments[-(1:2)]), r = r), "script.tsv")
}

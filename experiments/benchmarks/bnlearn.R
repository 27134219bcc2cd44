# Rscript bnlearn.R SEARCH SCORE reads a CSV table whose factors' names start with "f", and prints
# the [source, target] matrix of the DAG that bnlearn finds. See peers.py.
words <- commandArgs(trailingOnly = TRUE)
table <- read.csv(file("stdin"), colClasses = "numeric")
factors <- startsWith(names(table), "f")
table[factors] <- lapply(table[factors], factor)
search <- getExportedValue("bnlearn", words[1])
write.table(bnlearn::amat(search(table, score = words[2])), row.names = FALSE, col.names = FALSE)

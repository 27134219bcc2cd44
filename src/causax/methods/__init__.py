"""One module for each `fit_*`: a table goes in, and a result comes out."""

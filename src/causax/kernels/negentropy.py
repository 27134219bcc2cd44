"""The constants of Hyvärinen's (1998) approximation to negentropy."""

# The weights of its two terms.
EVEN_WEIGHT, ODD_WEIGHT = 79.047, 7.4129
# The mean of log cosh for a standard normal, at which the even term is zero.
GAUSSIAN_LOG_COSH = 0.37457

"""The operators that Numba compiles. The tests compare each with its plain definition."""

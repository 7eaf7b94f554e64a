"""The model of the estate: machines, sessions, timings and figures, as functions of samples."""

"""One module for each job, with a function `run(job, feedback)` that returns the results.

The commands pass plain settings to the packages below them, which never see a job class.
"""

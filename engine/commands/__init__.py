"""One module for each job, with a `run`. Nothing below this package sees a job class."""

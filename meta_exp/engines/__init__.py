"""Running a one-task algorithm over a meta-batch. An engine changes the speed, never the mathematics."""

"""Several GPUs: `DataParallel`, DDP and the ranks of a process group."""

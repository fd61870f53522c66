"""Planning a run, placing its blocks on cores and GPUs, and executing them."""

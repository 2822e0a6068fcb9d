# DistributedDataParallel, for a launch by torchrun. Each process takes a batch of its own.
train::trainer::distributed: true

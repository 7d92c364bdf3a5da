"""Item vectors from pretrained neural models. Only the executors import PyTorch."""

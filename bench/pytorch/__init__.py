"""The comparison with PyTorch. Only the processes of a baseline import torch."""

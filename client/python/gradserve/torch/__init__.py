"""PyTorch through a gradserve server."""

from gradserve.torch.optimizer import RemoteOptimizer

__all__ = ["RemoteOptimizer"]

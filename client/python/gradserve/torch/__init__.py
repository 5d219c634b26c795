"""PyTorch through a gradserve server."""

from gradserve.torch.local_steps import LocalSteps
from gradserve.torch.optimizer import RemoteOptimizer

__all__ = ["LocalSteps", "RemoteOptimizer"]

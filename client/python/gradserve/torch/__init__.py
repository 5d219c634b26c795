"""PyTorch through a gradserve server."""

from gradserve.torch.embedding import Embedding, EmbeddingBag
from gradserve.torch.local_steps import LocalSteps
from gradserve.torch.optimizer import RemoteOptimizer

__all__ = ["Embedding", "EmbeddingBag", "LocalSteps", "RemoteOptimizer"]

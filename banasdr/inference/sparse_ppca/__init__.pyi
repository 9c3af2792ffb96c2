from .engine import SparsePPCAEngine as SparsePPCAEngine
from .estimator import SparsePPCA as SparsePPCA

"""Exact, real-time fusion of ambiguous and partial estimates."""

from orthofuse import models
from orthofuse._core import VERSION, Estimate, instruction_set
from orthofuse.check import VerificationError, algorithm1, multichromatic_pair, verify
from orthofuse.fusion.batch import fuse_batch
from orthofuse.fusion.batch_result import FusionBatch
from orthofuse.fusion.density import InfinityMixture, ProductOfExperts
from orthofuse.fusion.objectives import Consensus, MaxMixture, Mixture, Posterior, Quorum
from orthofuse.fusion.ragged import fuse_ragged
from orthofuse.fusion.registration import Registration, register
from orthofuse.fusion.report import BatchReport, SolveReport, Termination, WorkLimitWarning
from orthofuse.fusion.result import Fusion, Status
from orthofuse.fusion.single import fuse
from orthofuse.fusion.top_k import fuse_top
from orthofuse.fusion.triangulation import triangulate

__version__ = VERSION

__all__ = [
    "BatchReport",
    "Consensus",
    "Estimate",
    "Fusion",
    "FusionBatch",
    "InfinityMixture",
    "MaxMixture",
    "Mixture",
    "Posterior",
    "ProductOfExperts",
    "Quorum",
    "Registration",
    "SolveReport",
    "Status",
    "Termination",
    "VerificationError",
    "WorkLimitWarning",
    "algorithm1",
    "fuse",
    "fuse_batch",
    "fuse_ragged",
    "fuse_top",
    "instruction_set",
    "models",
    "multichromatic_pair",
    "register",
    "triangulate",
    "verify",
]

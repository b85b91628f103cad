"""Kalman filters, and cue integration that can use partial results.

Iterative cues are fused after every step, each with its covariance inflated by the error that its
remaining steps would remove. So the estimate can be interrupted at any time, and a scheduler can
spend a deadline on the most informative cues. `Filter` and `filter_log` run over time, and choose
among ambiguous readings by exact search.
"""

from orthofuse.cues.diagnostics import containment, coverage, cross_entropy, nees, plot_containment
from orthofuse.cues.error_model.model import CueModel, Model
from orthofuse.cues.evidence import Cue, Evidence
from orthofuse.cues.gaussian import Gaussian
from orthofuse.cues.integration.api import integrate, iterate
from orthofuse.cues.kalman import Filter
from orthofuse.cues.logs.api import Track, filter_log
from orthofuse.cues.logs.fitting import fit_log
from orthofuse.cues.logs.motion import ConstantVelocity, LinearMotion, Odometry
from orthofuse.cues.logs.plot import plot_track
from orthofuse.cues.logs.sensors import CandidateLog, LandmarkLog, MeasurementLog
from orthofuse.cues.logs.settings import LogSettings
from orthofuse.cues.profile import Profile, performance_profile
from orthofuse.cues.result import CueReport, CueState, Integration, Status, Update
from orthofuse.cues.sources import LeastSquares, Measurement
from orthofuse.cues.training.api import fit

__all__ = [
    "CandidateLog",
    "ConstantVelocity",
    "Cue",
    "CueModel",
    "CueReport",
    "CueState",
    "Evidence",
    "Filter",
    "Gaussian",
    "Integration",
    "LandmarkLog",
    "LeastSquares",
    "LinearMotion",
    "LogSettings",
    "Measurement",
    "MeasurementLog",
    "Model",
    "Odometry",
    "Profile",
    "Status",
    "Track",
    "Update",
    "containment",
    "coverage",
    "cross_entropy",
    "filter_log",
    "fit",
    "fit_log",
    "integrate",
    "iterate",
    "nees",
    "performance_profile",
    "plot_containment",
    "plot_track",
]

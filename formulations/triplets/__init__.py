"""LMNN, HMML and MKE: hinges on triplets."""

from cvxmetric.formulations.triplets.methods import HMMLProblem, LMNNProblem, MKEProblem
from cvxmetric.formulations.triplets.problem import TripletProblem

__all__ = ["HMMLProblem", "LMNNProblem", "MKEProblem", "TripletProblem"]

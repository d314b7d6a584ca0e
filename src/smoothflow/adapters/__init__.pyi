from .distributions import FamilyTransform as FamilyTransform
from .distributions import FlowDistribution as FlowDistribution
from .distributions import zuko_options as zuko_options
from .onnx_export import export_onnx as export_onnx
from .pyro_guide import PyroFlow as PyroFlow
from .sbi_estimator import sbi_builder as sbi_builder
from .sbi_estimator import sbi_posterior as sbi_posterior

from .classifier import FlowClassifier as FlowClassifier
from .density import FlowDensity as FlowDensity
from .detector import FlowDetector as FlowDetector
from .regressor import FlowRegressor as FlowRegressor

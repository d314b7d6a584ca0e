import numpy as np
import pytest
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import smoothflow as sf

EXCEPTIONS = {"check_sample_weight_equivalence_on_dense_data": "repeated rows change the batches"}


@pytest.mark.filterwarnings("ignore::smoothflow.messages.TableNotice")
@parametrize_with_checks(
    [
        sf.FlowDensity(max_steps=2, random_state=0),
        sf.FlowDetector(max_steps=2, random_state=0),
        sf.FlowRegressor(max_steps=2, random_state=0),
        sf.FlowClassifier(max_steps=20, random_state=0),
    ],
    expected_failed_checks=lambda estimator: EXCEPTIONS,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_in_a_pipeline_under_cross_validation():
    random = np.random.default_rng(0)
    x = random.normal(size=(300, 2))
    pipeline = make_pipeline(StandardScaler(), sf.FlowRegressor(max_steps=10, random_state=0))
    assert cross_val_score(pipeline, x, x @ [3, -1] + random.normal(size=300), cv=2).min() > 0.8

import pytest

import irspark
from irspark.errors import ErrorCode
from tests.support import raises_error


@pytest.mark.parametrize(
    ("true_classes", "label", "score"),
    [
        ([1, 0, 0, 1], [1, 0, 1, 0], [0.9, 0.1, 0.6, 0.3]),
        (["joy", "fear", "sad", "joy"], ["joy", "fear", "joy", "sad"], [0.9, 0.2, 0.3, 0.1]),
    ],
)
def test_label_column_that_may_contain_predictions_raises(spark, true_classes, label, score):
    table = {"outcome": true_classes, "Label": label, "Score": score}
    columns = "label=outcome,predicted=Label,score=none"
    with raises_error(ErrorCode.AMBIGUOUS_COLUMN, "table_columns", column="outcome") as caught:
        irspark.classify(table, positive=label[0], spark=spark)
    assert columns in str(caught.value)
    assert irspark.classify(table, table_columns=columns, spark=spark)["accuracy"] == 0.5


def test_binary_feature_is_not_a_label_candidate(spark):
    table = {"is_adult": [1, 0, 0, 1], "label": [1, 0, 1, 0], "score": [0.9, 0.1, 0.3, 0.6]}
    assert irspark.classify(table, spark=spark)["accuracy"] == 0.5

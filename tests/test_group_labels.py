"""Group labels as users hold them, and groups whose models differ in shape."""

import datetime
import io

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import FitFailedWarning
from sklearn.model_selection import GridSearchCV

from fastmix import GaussianMixture, GroupedMixture, MixtureSearch, load, save

RNG = np.random.default_rng(0)
CODES = RNG.integers(3, size=600)
X = RNG.normal(size=(600, 2)) * (1 + CODES[:, None]) + 20 * RNG.integers(2, size=(600, 1))
DAYS = [datetime.date(2020, 1, day) for day in (1, 2, 3)]


def grouped(n_components=2, **options):
    return GroupedMixture(GaussianMixture(n_components, random_state=0, **options))


@pytest.mark.parametrize(
    "names",
    [
        [1, 2**63 + 1, 2**63 + 2],
        [b"a", b"a\0", b"b"],
        DAYS,
        list(pd.to_datetime(DAYS).tz_localize("UTC")),
    ],
    ids=["hashes", "bytes", "dates", "times with a zone"],
)
def test_labels_stay_apart_and_are_saved(names):
    labels, file = [names[code] for code in CODES], io.BytesIO()
    save(grouped().fit(X, groups=labels), file)
    model = load(io.BytesIO(file.getvalue()))
    assert model.groups_.tolist() == names
    expected = grouped().fit(X, groups=CODES).score_samples(X, CODES)
    assert_array_equal(model.score_samples(X, labels), expected)


def test_a_date_is_one_group_however_it_is_held():
    forms = [np.array(DAYS, dtype)[CODES] for dtype in (object, "M8[D]", "M8[us]")]
    for fitted in forms:
        model = grouped().fit(X, groups=fitted)
        assert_array_equal(model[DAYS[1]].means_, model.means_[1])
        for asked in forms:
            assert model.score(X, groups=asked) == model.score(X, groups=fitted)
        sums = model[DAYS[0]].mixture_.statistics(X, groups=fitted)
        assert len(sums) == len(list(sums)) == 3
        assert_array_equal(sums[DAYS[1]].counts, sums.counts[1])


def test_a_failed_group_is_named_by_its_time_and_can_be_weighted_out():
    times, spoiled = np.array(DAYS, "M8[ns]"), np.where(CODES[:, None] == 1, np.nan, X)
    with pytest.warns(FitFailedWarning, match="2020-01-02"):
        model = grouped().fit(spoiled, groups=times[CODES])
    assert times[1] in model.errors_
    kept = CODES != 1
    with pytest.warns(FitFailedWarning):
        score = model.score(X, groups=times[CODES], sample_weight=1.0 * kept)
    assert score == pytest.approx(model.score(X[kept], groups=times[CODES[kept]]))


def test_masked_labels_and_weights_for_other_groups_are_refused():
    with pytest.raises(ValueError, match="groups has missing values"):
        grouped().fit(X, groups=np.ma.masked_equal(CODES, 1))
    with pytest.raises(ValueError, match="for each group"):
        grouped().fit({"a": X}, sample_weight={"b": np.ones(len(X))})


def test_the_background_is_the_last_column_where_components_were_dropped():
    start = {"means_init": [[0, 0], [1e3, 1e3]], "precisions_init": [np.eye(2)] * 2}
    near = np.random.default_rng(1).normal(size=(300, 2))
    tables = [near, np.vstack([near, near + 1e3])]
    model = grouped(background=True, on_empty="drop", **start).fit(tables)
    assert [len(model[group].weights_) for group in (0, 1)] == [1, 2]
    wild = np.array([[[500.0, -500.0]]] * 2)
    assert_allclose(model.predict_proba(wild)[:, 0], [[0, 0, 1]] * 2, atol=1e-12)


@pytest.mark.filterwarnings("ignore:.*largest that was tried")
def test_low_rank_groups_have_whole_matrices_beside_other_families():
    plain = np.random.default_rng(1).normal(size=(300, 3))
    search = MixtureSearch([1], ["low_rank", "diag"], n_factors=[1], random_state=0)
    model = GroupedMixture(search).fit([plain, plain + 3 * X[:300, :1]])
    diagonal, low_rank = (model[group].best_estimator_ for group in (0, 1))
    assert_array_equal(model.covariances_[0, 0], np.diag(diagonal.covariances_[0]))
    assert_array_equal(model.covariances_[1], low_rank.covariances_)


def test_a_grid_search_can_route_the_labels():
    with sklearn.config_context(enable_metadata_routing=True):
        model = grouped().set_fit_request(groups=True).set_score_request(groups=True)
        search = GridSearchCV(model, {"estimator__n_components": [1, 2]}, cv=2)
        assert search.fit(X, groups=CODES).best_params_ == {"estimator__n_components": 2}

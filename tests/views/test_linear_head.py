"""The linear head's two solvers fit one model."""

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from demur._views.heads.linear import _regression_for, _side_by_side


def test_rows_of_like_lengths_take_sag_and_get_the_same_probabilities(rng):
    y = rng.choice(5, 600, p=[0.6, 0.2, 0.1, 0.05, 0.05])
    words = rng.poisson(0.03 + 0.2 * (np.arange(300) % 20 == y[:, None]))
    view = sparse.csr_array(normalize(words).astype(np.float32))
    view.indices, view.indptr = view.indices.astype(np.int64), view.indptr.astype(np.int64)
    table = _side_by_side([view[:, :150], view[:, 150:]])
    quick, usual = _regression_for(table), _regression_for(table.toarray())
    assert (quick.solver, usual.solver) == ("sag", "lbfgs")
    ours, theirs = (model.fit(table, y).predict_proba(table) for model in (quick, usual))
    assert np.abs(ours - theirs).max() < 0.05

    table.data[: table.indptr[1]] *= 10  # one long row would make every step small
    assert _regression_for(table).solver == "lbfgs"

"""The linear head's quicker solver fits the same model."""

import numpy as np
from scipy import sparse
from sklearn.metrics import log_loss
from sklearn.preprocessing import normalize

from demur._core.arrays import side_by_side
from demur._views.heads.linear import _LENIENCY, _regression_for


def test_rows_of_like_lengths_take_sag_and_come_near_the_optimum(rng):
    y = rng.choice(12, 1000, p=[0.45, *[0.05] * 11])
    words = rng.poisson(0.03 + 0.2 * (np.arange(300) % 20 == y[:, None]))
    view = sparse.csr_array(normalize(words).astype(np.float32))
    view.indices, view.indptr = view.indices.astype(np.int64), view.indptr.astype(np.int64)
    table = side_by_side([view[:, :150], view[:, 150:]])

    def objective(model):
        loss = log_loss(y, model.fit(table, y).predict_proba(table), normalize=False)
        return loss + (model.coef_**2).sum() / (2 * _LENIENCY)

    quick = _regression_for(table, 12)
    exact = _regression_for(table.toarray(), 12).set_params(tol=1e-6, max_iter=1000)
    assert (quick.solver, exact.solver) == ("sag", "lbfgs")
    assert objective(quick) < 1.02 * objective(exact)

    table.data[: table.indptr[1]] *= 10  # one long row would make every step small
    assert _regression_for(table, 12).solver == "lbfgs"

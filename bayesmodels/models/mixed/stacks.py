"""Linear algebra on stacks of thousands of small matrices.

LAPACK spends longer on a call than on a small matrix, and stops at one that is not positive
definite. Here each step of the textbook method runs across the whole stack, which lies along the
last axis in memory, and a matrix that fails gives NaN. Large matrices go to LAPACK one by one.
"""

import numpy as np
from scipy.linalg import blas, lapack

from bayesmodels.numerics.arrays import Array

# From about this size, LAPACK on each matrix overtakes steps across the stack.
_LARGE = 40


def cholesky(panels: Array) -> Array:
    """Return the first k columns of a lower Cholesky factor, from those of the symmetric matrix.

    Both have the shape (stack, rows, k). With the panel [A; B], the result is [L; B L′⁻¹].
    """
    size = panels.shape[2]
    if size > _LARGE:
        return _cholesky_of_each(panels)
    factor = np.array(panels.transpose(2, 1, 0), order="C")
    with np.errstate(invalid="ignore", divide="ignore"):
        for k, column in enumerate(factor):
            column[:k] = 0.0
            if k:
                column[k:] -= np.einsum("jit,jt->it", factor[:k, k:], factor[:k, k])
            column[k:] /= np.sqrt(column[k])
    return factor.transpose(2, 1, 0)


def _cholesky_of_each(panels: Array) -> Array:
    size = panels.shape[2]
    factors = np.empty(panels.shape)
    for panel, factor in zip(panels, factors, strict=True):
        # The transposes are in Fortran's order, which spares LAPACK a copy.
        factor[:] = panel
        top, rest = factor[:size].T, factor[size:].T
        if lapack.dpotrf(top, overwrite_a=True)[1]:
            factor[:] = np.nan
        elif rest.size:
            blas.dtrsm(1.0, top, rest, trans_a=True, overwrite_b=True)
    return factors


def log_det(factors: Array) -> Array:
    """Return the log determinant of L L′, for the triangle at the top of each panel."""
    return 2 * np.log(np.diagonal(factors, axis1=1, axis2=2)).sum(axis=1)


def gram(panels: Array) -> Array:
    """Return P P′ for each P."""
    if panels.shape[2] > _LARGE:
        return panels @ panels.mT
    return np.einsum("tik,tjk->tij", panels, panels)


def back_substitute(factors: Array, vectors: Array) -> Array:
    """Solve L′x = v for vectors in rows. A stack of one factor serves all of them."""
    size = vectors.shape[1]
    if len(factors) == 1 and size:
        return blas.dtrsm(1.0, factors[0, :size].T, vectors.T).T
    if size > _LARGE:
        return np.array([blas.dtrsv(f[:size].T, v) for f, v in zip(factors, vectors, strict=True)])
    solved = np.array(vectors, order="K")
    for k in reversed(range(size)):
        solved[:, k] -= np.einsum("ti,ti->t", factors[:, k + 1 : size, k], solved[:, k + 1 :])
        solved[:, k] /= factors[:, k, k]
    return solved


def forward_substitute(factors: Array, vector: Array) -> Array:
    """Solve L x = v for one vector, with a row for each factor."""
    solved = np.tile(vector, (len(factors), 1))
    for k in range(len(vector)):
        solved[:, k] -= np.einsum("ti,ti->t", factors[:, k, :k], solved[:, :k])
        solved[:, k] /= factors[:, k, k]
    return solved


def triangle(size: int) -> tuple[Array, Array, Array]:
    """List the rows and columns of a symmetric matrix's triangle, and each entry's place there."""
    rows, columns = np.triu_indices(size)
    places = np.empty((size, size), dtype=np.intp)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return rows, columns, places


def invert_in_place(triangles: Array, places: Array) -> Array:
    """Invert positive definite matrices, whose `triangle` is the first axis; return their log dets.

    This is the sweep operator, which keeps the symmetry and needs no pivoting on such matrices.
    """
    size, logs = len(places), np.zeros(triangles.shape[1:])
    for k, own in enumerate(places):
        row = triangles[own]
        logs += np.log(row[k])
        row[k] = -1.0
        scaled = row / triangles[own[k]]
        for i, start in enumerate(places.diagonal()):
            if i != k:
                triangles[start : start + size - i] -= row[i] * scaled[i:]
        triangles[own] = scaled
    np.negative(triangles, out=triangles)
    return logs

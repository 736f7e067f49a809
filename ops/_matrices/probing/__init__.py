"""How the readers of tied vectors would respond as the tie comes apart.

    (v * log(w) @ v.T)[0, 1]        at diag(1, 1, 2), `v` and `w` get zeros, and yet it has a slope
    v * diag(v.T @ a @ v) @ v.T     the gradients of this look like those of a projector

The factors' gradients hide both slopes, but second derivatives show them. Take the loss as a
function of the values, the vectors and all else that it reads. It has no turn at the tie (see
ties.py). If that stays so as all else moves, the missing quotient is the limit as the values part.
If it does not, as in the second line, backward raises.

Second derivatives are needed only where a turn of the vectors shows. So a *stretch* follows one
turn forward through the graph until it cancels, as it does in `v @ v.T`, and stops there. Beside
the turn goes its *noise*: the tangent of errors somewhat larger than rounding would make.

All this costs many times the backward of the stretch, and runs only if some values are near.
"""

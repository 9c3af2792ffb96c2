"""A fixed number of preconditioned L-BFGS steps, as one compiled loop that never lowers the objective."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from banasdr.models.hankel import Array


class _State(NamedTuple):
    point: Array
    value: Array
    gradient: Array
    moves: Array
    """(steps, size): the accepted steps so far."""
    turns: Array
    """(steps, size): the fall in the gradient over each."""
    count: Array
    length: Array


def ascend(objective: Callable[[Array], Array], start: Array, steps: int) -> Array:
    """The best point found in `steps` evaluations. The objective should have a curvature near one.

    A step that does not gain is dropped and tried shorter, so there is no line search and one gradient is compiled.
    """

    def step(state: _State, _: None) -> tuple[_State, None]:
        move = state.length * _direction(state)
        value, gradient = jax.value_and_grad(objective)(state.point + move)
        turn = state.gradient - gradient
        gained = value > state.value  # false for NaN
        curved = jnp.isfinite(value) & (move @ turn > 0)
        return _State(
            jnp.where(gained, state.point + move, state.point),
            jnp.where(gained, value, state.value),
            jnp.where(gained, gradient, state.gradient),
            state.moves.at[state.count].set(move),
            state.turns.at[state.count].set(turn),
            state.count + (gained & curved),
            jnp.where(gained, 1.0, state.length / 4),
        ), None

    # The first step has no gradient yet, so it stays put and only evaluates the start.
    history = jnp.zeros((steps, len(start)))
    state = _State(start, jnp.array(-jnp.inf), jnp.zeros_like(start), history, history, jnp.array(0), jnp.array(1.0))
    return jax.lax.scan(step, state, length=steps)[0].point


def _direction(state: _State) -> Array:
    """The two-loop recursion: the gradient times the inverse curvature that the steps so far imply."""

    def backward(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        direction, shares = carry
        index = state.count - 1 - index
        share = state.moves[index] @ direction / (state.moves[index] @ state.turns[index])
        return direction - share * state.turns[index], shares.at[index].set(share)

    def forward(index: Array, direction: Array) -> Array:
        share = state.turns[index] @ direction / (state.moves[index] @ state.turns[index])
        return direction + (shares[index] - share) * state.moves[index]

    direction, shares = jax.lax.fori_loop(0, state.count, backward, (state.gradient, jnp.zeros(len(state.moves))))
    move, turn = state.moves[state.count - 1], state.turns[state.count - 1]
    scale = jnp.where(state.count > 0, move @ turn / (turn @ turn), 1.0)
    return jax.lax.fori_loop(0, state.count, forward, scale * direction)

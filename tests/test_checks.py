"""The checks that conftest.py turns on for every test can fail."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxtyping import TypeCheckError

from causax.kernels.linalg import weighted_grams
from causax.kernels.spike_slab import Regressions, draw_weights
from causax.results.effects import summarised


def test_implicit_rank_promotion_is_an_error():
    with pytest.raises(ValueError, match="rank_promotion"):
        jnp.ones((2, 3)) + jnp.ones(3)


def test_an_axis_has_one_length_in_all_of_a_kernels_arguments():
    jax.eval_shape(weighted_grams, jnp.ones((2, 5)), jnp.ones((3, 5)))
    with pytest.raises(TypeCheckError, match="weights"):  # One row would broadcast in silence.
        jax.eval_shape(weighted_grams, jnp.ones((2, 5)), jnp.ones((3, 1)))


def test_the_fields_of_a_named_tuple_are_checked():
    each = jnp.ones((2, 3))
    problem = Regressions(jnp.ones((2, 2, 1)), each, each, each)
    jax.eval_shape(draw_weights, jax.random.key(0), problem, each)
    with pytest.raises(TypeCheckError, match="problem"):
        jax.eval_shape(draw_weights, jax.random.key(0), problem._replace(log_odds=each[:1]), each)


def test_host_code_and_the_kind_of_element_are_checked():
    summarised(np.ones((2, 9)), 0.9)
    with pytest.raises(TypeCheckError, match="draws"):
        summarised(np.ones((2, 9), bool), 0.9)

"""Users' own rules for one synapse, which run on the synapses of spiking neurons."""

from typing import Any, cast

from ranvier._matrices.stored.application import Application, Rule, Synapses
from ranvier._product import structure
from ranvier._product.wiring import Wiring
from ranvier._runtime.arguments import Shape, matrix_shape


class TakesRules:
    """The methods of every matrix with stored synapses."""

    def _apply_rule(
        self, name: str, rule: Rule, spikes: Any, trees: tuple[Any, Any, Any], params: Any
    ) -> tuple[Any, Any]:
        where = f"{type(self).__name__}.{name}"
        return self._application(where, rule, spikes, trees, params).run()

    def _application(
        self, where: str, rule: Rule, spikes: Any, trees: tuple[Any, Any, Any], params: Any
    ) -> Application:
        trees = (cast(Any, self).data if trees[0] is None else trees[0], trees[1], trees[2])
        options = {"on_pre": where.endswith("_pre"), "delivers": ".deliver" in where}
        return Application(where, self._for_rules(where), rule, spikes, trees, params, **options)

    def _for_rules(self, where: str) -> Synapses:
        raise NotImplementedError

    def apply_on_pre(
        self,
        rule: Rule,
        pre_spike: Any,
        *,
        edge_state: Any = None,
        pre_vals: Any = None,
        post_vals: Any = None,
        params: Any = None,
    ) -> Any:
        """The state after `rule(edge, pre, post, params)` has run on each spike's synapses.

        The rule is written in JAX for one synapse, and returns that synapse's new state.

        Args:
            pre_spike: one event for each presynaptic neuron.
            edge_state: a pytree of arrays whose first axes are those of a weight for each synapse.
                By default, `data`. The rule gets one synapse's elements as `edge`.
            pre_vals, post_vals: pytrees of arrays whose first axis is the neurons. The rule gets
                the elements of the synapse's two neurons as `pre` and `post`.
            params: anything, which the rule gets as it is.
        """
        trees = edge_state, pre_vals, post_vals
        return self._apply_rule("apply_on_pre", rule, pre_spike, trees, params)[0]

    def apply_on_post(
        self,
        rule: Rule,
        post_spike: Any,
        *,
        edge_state: Any = None,
        pre_vals: Any = None,
        post_vals: Any = None,
        params: Any = None,
    ) -> Any:
        """As `apply_on_pre`, for the synapses onto spiking neurons."""
        trees = edge_state, pre_vals, post_vals
        return self._apply_rule("apply_on_post", rule, post_spike, trees, params)[0]

    def deliver_on_pre(
        self,
        rule: Rule,
        pre_spike: Any,
        *,
        edge_state: Any = None,
        pre_vals: Any = None,
        post_vals: Any = None,
        params: Any = None,
    ) -> tuple[Any, Any]:
        """As `apply_on_pre`, for a rule that returns its new state and an amount to deliver.

        Returns:
            The state, and for each postsynaptic neuron the sum of its amounts. An amount may be a
            pytree, such as one number for each kind of receptor.
        """
        trees = edge_state, pre_vals, post_vals
        return self._apply_rule("deliver_on_pre", rule, pre_spike, trees, params)


def _on_arrays(where: str, indices: Any, indptr: Any, shape: Shape) -> Synapses:
    return Synapses(
        Wiring(structure.compressed(where, indices, indptr, *matrix_shape(where, shape)))
    )


def csr_apply_on_pre(
    rule: Rule,
    edge_state: Any,
    indices: Any,
    indptr: Any,
    pre_spike: Any,
    *,
    pre_vals: Any = None,
    post_vals: Any = None,
    params: Any = None,
    shape: Shape,
) -> Any:
    """`CSR.apply_on_pre`, for the matrix with those indices."""
    where, trees = "csr_apply_on_pre", (edge_state, pre_vals, post_vals)
    synapses = _on_arrays(where, indices, indptr, shape)
    return Application(where, synapses, rule, pre_spike, trees, params, on_pre=True).run()[0]


def csr_apply_on_post(
    rule: Rule,
    edge_state: Any,
    indices: Any,
    indptr: Any,
    post_spike: Any,
    *,
    pre_vals: Any = None,
    post_vals: Any = None,
    params: Any = None,
    shape: Shape,
) -> Any:
    """`CSR.apply_on_post`, for the matrix with those indices."""
    where, trees = "csr_apply_on_post", (edge_state, pre_vals, post_vals)
    synapses = _on_arrays(where, indices, indptr, shape)
    return Application(where, synapses, rule, post_spike, trees, params, on_pre=False).run()[0]

"""Second-order MAML on conv4 in JAX, with jit and vmap, from the same first weights."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from meta_exp.core.episode import Episode
from meta_exp.jobs.build import Job

Params = dict[str, jax.Array]


def meta_step(job: Job, sample: Callable[[int], Episode]) -> Callable[[int], float]:
    network, settings = job.algorithm.learner.module, job.settings
    is_strided = settings.learner["downsample"] == "stride"
    outer = optax.adam(settings.meta_lr)

    def loss(params: Params, x: jax.Array, y: jax.Array) -> jax.Array:
        for block in (f"block{number}" for number in range(1, 5)):
            x = jax.lax.conv(x, params[f"{block}.conv.weight"], (1 + is_strided,) * 2, ((1, 1), (1, 1)), "highest")
            x = (x - x.mean((0, 2, 3), keepdims=True)) * jax.lax.rsqrt(x.var((0, 2, 3), keepdims=True) + 1e-3)
            x = x * params[f"{block}.norm.weight"][:, None, None] + params[f"{block}.norm.bias"][:, None, None]
            if not is_strided:
                half = x.shape[2] // 2
                x = x[:, :, : 2 * half, : 2 * half].reshape(*x.shape[:2], half, 2, half, 2).max((3, 5))
            x = jax.nn.relu(x)
        features = x.mean((2, 3)) if is_strided else x.reshape(len(x), -1)
        scores = features @ params["head.weight"].T + params["head.bias"]
        return optax.softmax_cross_entropy_with_integer_labels(scores, y).mean()

    def query_loss(params: Params, *episode: jax.Array) -> jax.Array:
        for _ in range(settings.algorithm["inner_steps"]):
            grads = jax.grad(loss)(params, *episode[:2])
            params = {name: params[name] - settings.algorithm["inner_lr"] * grads[name] for name in params}
        return loss(params, *episode[2:])

    @jax.jit
    def update(params: Params, state: Any, *episodes: jax.Array) -> tuple[Params, Any, jax.Array]:
        value, grads = jax.value_and_grad(lambda p: jax.vmap(query_loss, (None, 0, 0, 0, 0))(p, *episodes).mean())(
            params
        )
        moves, state = outer.update(grads, state)
        return optax.apply_updates(params, moves), state, value

    params = {name: jnp.asarray(weight.detach().cpu().numpy()) for name, weight in network.named_parameters()}
    state = outer.init(params)

    def step(number: int) -> float:
        nonlocal params, state
        params, state, value = update(params, state, *(jnp.from_dlpack(x) for x in sample(number).tensors()[:4]))
        return float(value)

    return step

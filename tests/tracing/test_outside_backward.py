"""A layer that feeds the loss from outside `nn.backward` would never train, which is an error."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nnfront as nn
from tests.helpers import X, both_ways

TARGET = jnp.ones((6, 4))


class Parts:
    def __init__(self):
        self.encoder, self.head, self.unused = (nn.Linear(4, 4) for _ in range(3))
        self.optimizer = nn.optim.SGD(nn.Sequential(self.encoder, self.head, self.unused), lr=0.1)

    def direct(self):
        z = self.encoder(X)
        nn.backward(lambda: self.head(z).sum())

    def derived(self):
        z = self.encoder(X).mean(0)
        features = {"z": jnp.tanh(2 * z)}
        nn.backward(lambda: self.head(features["z"]).sum())

    def through_a_helper(self):
        z = self.features()
        nn.backward(lambda z: self.head(z).sum(), z)

    def features(self):
        return jnp.tanh(self.encoder(X))

    def compiled_alone(self):
        z = nn.jit(self.encoder)(X)
        nn.backward(lambda: self.head(z).sum())

    def under_no_grad(self):
        with nn.no_grad():
            z = self.encoder(X)
        nn.backward(lambda: self.head(z).sum())

    def stopped(self):
        z = jax.lax.stop_gradient(self.encoder(X))
        nn.backward(lambda: self.head(z).sum())

    def frozen(self):
        z = self.encoder.requires_grad_(False)(X)
        nn.backward(lambda: self.head(z).sum())

    def for_a_metric(self):
        metric = self.encoder(X).mean()
        nn.backward(lambda: (self.head(X) * TARGET).sum())
        return metric

    def for_labels(self):
        labels = self.encoder(X).argmax(1)
        nn.backward(lambda: nn.functional.cross_entropy(self.head(X), labels))

    def left_out_by_wrt(self):
        nn.backward(lambda: self.head(self.encoder(X)).sum(), wrt=self.head)

    def step(self, name):
        getattr(self, name)()
        self.optimizer.step()
        self.optimizer.zero_grad()


@both_ways
@pytest.mark.parametrize("how", ["direct", "derived", "through_a_helper", "compiled_alone"])
def test_the_step_refuses_and_changes_nothing(compile, how):
    parts = Parts()
    before, step = np.array(parts.head.weight), compile(parts.step)
    with pytest.raises(RuntimeError, match=r"0\.weight.*outside nn\.backward.*nn\.no_grad"):
        step(how)
    assert (np.array(parts.head.weight) == before).all()
    step("under_no_grad")
    assert (np.array(parts.head.weight) != before).any()


def test_a_step_that_is_compiled_apart_from_its_backward():
    parts = Parts()
    nn.jit(parts.direct)()
    with pytest.raises(RuntimeError, match=r"outside nn\.backward"):
        nn.jit(parts.optimizer.step)()


@both_ways
@pytest.mark.parametrize(
    "how", ["under_no_grad", "stopped", "frozen", "for_a_metric", "for_labels", "left_out_by_wrt"]
)
def test_a_layer_that_is_not_meant_to_train(compile, how):
    parts = Parts()
    before = [np.array(layer.weight) for layer in (parts.encoder, parts.head)]
    compile(parts.step)(how)
    assert (parts.encoder.weight == before[0]).all() and (parts.head.weight != before[1]).any()


@both_ways
@pytest.mark.parametrize("zero_first", [False, True])
def test_a_gan_trains(compile, zero_first):
    generator, critic = nn.Linear(4, 4), nn.Linear(4, 1)
    generator.unused = nn.Linear(4, 4)
    optimizers = {net: nn.optim.SGD(net, lr=0.1) for net in (generator, critic)}

    def train(net, loss):
        if zero_first:
            optimizers[net].zero_grad()
        nn.backward(loss, wrt=net)
        optimizers[net].step()
        if not zero_first:
            optimizers[net].zero_grad()

    @compile
    def step():
        fake = generator(X)
        train(critic, lambda: (critic(fake) - critic(X)).mean())
        train(generator, lambda: -critic(generator(X)).mean())

    before = np.array(generator.weight)
    step(), step()
    assert (generator.weight != before).any()


def encoder_head_and_optimizer():
    encoder, head = nn.Linear(2, 2), nn.Linear(2, 1)
    return encoder, head, nn.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.1)


def test_an_eager_output_that_is_passed_to_a_compiled_step_is_refused():
    encoder, head, optimizer = encoder_head_and_optimizer()

    @nn.jit
    def step(features):
        nn.backward(lambda: head(features).sum())
        optimizer.step()

    with pytest.raises(RuntimeError, match=r"from outside nn\.backward"):
        step(encoder(jnp.ones(2)))
    with nn.no_grad():
        features = encoder(jnp.ones(2))
    step(features)


def test_a_threshold_and_a_renamed_stop_gradient_carry_no_gradient():
    encoder, head, optimizer = encoder_head_and_optimizer()

    def with_labels(x):
        labels = (encoder(x) > 0).astype(jnp.float32)
        nn.backward(lambda: ((head(x) - labels) ** 2).sum())

    def with_alias(x, cut=jax.lax.stop_gradient):
        features = cut(encoder(x))
        nn.backward(lambda: head(features).sum())

    for backward in (with_labels, with_alias):
        before = head.bias.value
        backward(jnp.ones(2))
        optimizer.step()
        assert head.bias.value != before

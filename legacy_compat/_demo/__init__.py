"""``nnfront demo``: load a model from 2018, fine-tune it with a compiled step, and save it."""

import itertools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from tqdm import trange

import legacy_compat
import nnfront as nn
import nnfront.functional as F

OLD_MODEL = Path(__file__).with_name("digits_torch100.pth")
DIGITS = Path(__file__).with_name("digits.npz")
STEPS, BATCH_SIZE = 600, 64


def load_digits(split: str) -> tuple[jax.Array, jax.Array]:
    with np.load(DIGITS) as data:
        images, labels = data[f"{split}_images"], data[f"{split}_labels"]
    return jnp.asarray(images[:, None] / 16, jnp.float32), jnp.asarray(labels, jnp.int32)


def loss_fn(model: nn.Module, images: jax.Array, labels: jax.Array) -> jax.Array:
    return F.cross_entropy(model(images).reshape(-1, 10), labels)


@nn.jit
def accuracy(model: nn.Module, images: jax.Array, labels: jax.Array) -> jax.Array:
    logits = model.eval()(images).reshape(-1, 10)
    return jnp.mean(logits.argmax(axis=1) == labels)


def fine_tune(model: nn.Module, images: jax.Array, labels: jax.Array) -> None:
    optimizer = nn.Optimizer(model, optax.adam(optax.cosine_decay_schedule(0.01, STEPS)))

    @nn.jit
    def step() -> jax.Array:
        batch = jax.random.choice(nn.next_key(), len(images), (BATCH_SIZE,), replace=False)
        loss: jax.Array = nn.backward(loss_fn, model, images[batch], labels[batch])
        optimizer.step()
        optimizer.zero_grad()
        return loss

    model.train()
    for _ in (progress := trange(STEPS, desc="Fine-tuning", unit="step")):
        progress.set_postfix(loss=f"{step():.3f}", refresh=False)


def unused_path() -> Path:
    """A name in the current folder, so that no earlier file is overwritten."""
    numbered = (f"digits-{number}" for number in itertools.count(2))
    paths = (Path(f"{stem}.safetensors") for stem in itertools.chain(["digits"], numbered))
    return next(path for path in paths if not path.exists())


def run() -> None:
    nn.manual_seed(0)
    train, test = load_digits("train"), load_digits("test")
    print("Data: Alpaydin and Kaynak, Optical Recognition of Handwritten Digits (UCI, CC BY 4.0)")

    model = legacy_compat.load(OLD_MODEL)
    print(f"Loaded {OLD_MODEL.name}, a whole model saved by PyTorch 1.0.0:\n{model}")
    print(f"Test accuracy as saved: {accuracy(model, *test):.1%}", flush=True)

    fine_tune(model, *train)
    tuned = accuracy(model, *test)
    print(f"Test accuracy after fine-tuning: {tuned:.1%}")

    path = unused_path()
    nn.save(model.state_dict(), path)
    fresh = legacy_compat.load(OLD_MODEL)
    fresh.load_state_dict(nn.load(path))
    reloaded = accuracy(fresh, *test)
    if reloaded != tuned:
        raise RuntimeError(f"{path} scores {reloaded:.1%}, not {tuned:.1%}.")
    print(f"Saved {path}; reloaded, it scores the same {reloaded:.1%}")

"""The DDP training loop. logisched has set the rendezvous, so each rank only has to join it."""

import hashlib
import io
import math
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

import logisched
from logisched import extra
from logisched.user_files import write_file
from logisched_workloads.training.forecast import Forecast, Recipe
from logisched_workloads.training.history import History
from logisched_workloads.training.network import Examples, Network

with extra("training"):
    import torch
    from torch import distributed
    from torch.nn.parallel import DistributedDataParallel

    from logisched_workloads.devices import use_allocation

CHECKPOINT_VERSION = 1


def run(history: History, recipe: Recipe) -> Forecast:
    """Train as one rank of the current job."""
    job = logisched.current()
    torch.manual_seed(recipe.seed)
    device = use_allocation()
    examples = Examples(history, recipe, device)
    network = Network(recipe).to(device)
    optimizer = torch.optim.AdamW(network.parameters(), recipe.learning_rate)
    checkpoint = job.checkpoints / f"forecast-{_fingerprint(history, recipe)}.pt"

    if job.world_size > 1:
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    first_step = _restore(checkpoint, network, optimizer)
    # The DDP wrapper lives in _fit, so it is freed before the group. Gloo can deadlock otherwise.
    finished = _fit(network, optimizer, examples, recipe, first_step, checkpoint)
    if job.world_size > 1:
        distributed.barrier()  # no rank's exit may cut rank 0's checkpoint short
        distributed.destroy_process_group()
    if not finished:
        job.resume_later()

    split = examples.held_out_from
    actual = history.demand[:, split:]
    week_before = history.demand[:, split - 7 + np.arange(recipe.horizon) % 7]
    ahead = examples.predict(network, history.days).tolist()
    return Forecast(
        first_day=history.next_day,
        demand=dict(zip(history.items, ahead, strict=True)),
        error=float(abs(examples.predict(network, split) - actual).mean()),
        baseline_error=float(abs(week_before - actual).mean()),
        ranks=job.world_size,
        device=device.type,
        resumed_from=first_step,
        weights=_to_bytes(network.cpu().state_dict()),
    )


def _fit(
    network: Network,
    optimizer: torch.optim.Optimizer,
    examples: Examples,
    recipe: Recipe,
    first_step: int,
    checkpoint: Path,
) -> bool:
    """Take the steps that are left. Returns False if it saved and stopped before the last."""
    job = logisched.current()
    model = DistributedDataParallel(network) if job.world_size > 1 else network
    saved_at = time.monotonic()
    for step in range(first_step, recipe.steps):
        stopping = _on_any_rank(job.should_stop(), examples.device)
        if stopping:
            if job.rank == 0:
                _save(checkpoint, network, optimizer, step)
            return False
        if job.rank == 0 and time.monotonic() - saved_at >= recipe.checkpoint_seconds:
            try:
                _save(checkpoint, network, optimizer, step)
            except logisched.InputError as error:  # a disk that is full now may not be at the end
                _log(f"Going on without a new checkpoint. {error}")
            saved_at = time.monotonic()
        for group in optimizer.param_groups:
            group["lr"] = recipe.learning_rate * math.cos(math.pi / 2 * step / recipe.steps) ** 2
        optimizer.zero_grad()
        loss = examples.loss(model, step, job.rank, job.world_size)
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        if job.rank == 0 and step % max(1, recipe.steps // 20) == 0:
            _log(f"step {step} of {recipe.steps}: loss {loss.item():.4f}")
    return True


def _log(message: str) -> None:
    with suppress(OSError):  # the log is on that disk too
        print(message)


def _on_any_rank(flag: bool, device: torch.device) -> bool:
    """Ranks hear of a preemption at different moments, and must stop at the same step."""
    if not distributed.is_initialized():
        return flag
    votes = torch.tensor(int(flag), device=device)
    distributed.all_reduce(votes)
    return bool(votes)


def _fingerprint(history: History, recipe: Recipe) -> str:
    """Keeps the checkpoints of different trainings in one job apart."""
    settings = recipe.model_dump_json(exclude={"checkpoint_seconds"})
    return hashlib.sha256(settings.encode() + history.demand.tobytes()).hexdigest()[:12]


def _save(path: Path, network: Network, optimizer: torch.optim.Optimizer, step: int) -> None:
    state = {
        "version": CHECKPOINT_VERSION,
        "step": step,
        "network": network.state_dict(),
        "optimizer": optimizer.state_dict(),
    }
    write_file(path, _to_bytes(state))


def _restore(path: Path, network: Network, optimizer: torch.optim.Optimizer) -> int:
    """Load the checkpoint if there is one, and return the step to go on with."""
    # Rank 0 reads it for all: over NFS, others may see an older one, and start at another step.
    saved = [path.read_bytes() if logisched.current().rank == 0 and path.exists() else None]
    if distributed.is_initialized():
        distributed.broadcast_object_list(saved)
    if saved[0] is None:
        return 0
    try:
        state = torch.load(io.BytesIO(saved[0]), map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises many kinds
        raise logisched.InputError(f"The checkpoint {path} is damaged: {error!r}") from None
    if state.get("version") != CHECKPOINT_VERSION:
        raise logisched.InputError(f"{path} was written by another release of logisched.")
    network.load_state_dict(state["network"])
    optimizer.load_state_dict(state["optimizer"])
    return int(state["step"])


def _to_bytes(state: object) -> bytes:
    buffer = io.BytesIO()
    torch.save(state, buffer)
    return buffer.getvalue()

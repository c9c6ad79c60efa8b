"""PyTorch's side of bench.py: a bare loop around a transformers model, with sdpa and the fused AdamW.

  make FOLDER    gives the config.json in the folder random weights, and puts an adapter in FOLDER-adapter
  train CONFIG   does the steps of a shoal config, written as JSON, and logs them to metrics.jsonl as shoal does

It reads only the keys that bench_cases.py sets. The ways fsdp2 and deepspeed run under mpirun.
"""

import argparse
import json
import os
import time
from pathlib import Path
from typing import Any

import torch
import transformers

from bench_cases import LORA, MASKED, Settings

Rows = list[dict[str, list[int]]]


def make(folder: Path) -> None:
    import peft

    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(folder)
    # The published models of these shapes are stored as bfloat16 too.
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder)
    lora = peft.LoraConfig(
        task_type="CAUSAL_LM", r=LORA["lora_r"], lora_alpha=LORA["lora_alpha"], target_modules="all-linear"
    )
    peft.get_peft_model(model, lora).save_pretrained(f"{folder}-adapter", save_embedding_layers=False)


def join_ranks(output: Path) -> tuple[int, int]:
    """Starts gloo among mpirun's processes, which are all on this host. Returns this one's rank, and their number."""
    rank = os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ["PMI_RANK"]
    ranks = os.environ.get("OMPI_COMM_WORLD_SIZE") or os.environ["PMI_SIZE"]
    os.environ.update(RANK=rank, LOCAL_RANK=rank, WORLD_SIZE=ranks, LOCAL_SIZE=ranks, GLOO_SOCKET_IFNAME="lo")
    store = torch.distributed.FileStore(str(output / "rendezvous"), int(ranks))
    torch.distributed.init_process_group("gloo", store=store, rank=int(rank), world_size=int(ranks))
    return int(rank), int(ranks)


def load(settings: Settings, options: argparse.Namespace) -> Any:
    adapter = settings.get("lora_model_dir")
    # Weights that train keep float32 masters, as they do in shoal. Frozen ones need none.
    dtype = torch.bfloat16 if settings["bf16"] and adapter else torch.float32
    # Blocks after the second compile to the same code as the second.
    fewer = {"num_hidden_layers": 2} if options.warm_up else {}
    model = transformers.AutoModelForCausalLM.from_pretrained(
        settings["base_model"], dtype=dtype, attn_implementation="sdpa", use_cache=False, **fewer
    )
    if options.way == "compile":
        # Block by block, as torchtitan does it, so that one block's code serves all.
        for block in model.model.layers:
            block.compile(fullgraph=True, dynamic=False)
        model.loss_function = torch.compile(model.loss_function, dynamic=False)
    if adapter:
        import peft

        model = peft.PeftModel.from_pretrained(model, adapter, is_trainable=True, torch_device="cpu")
    return model.to(options.device).train()


class Trainer:
    """Plain PyTorch."""

    def __init__(self, model: Any, settings: Settings) -> None:
        self.model, self.max_norm = model, settings["max_grad_norm"]
        self.trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.optimizer = torch.optim.AdamW(
            self.trained, lr=settings["learning_rate"], weight_decay=settings["weight_decay"], fused=True
        )

    def backward(self, loss: torch.Tensor) -> None:
        loss.backward()

    def update(self) -> float:
        """Steps the optimizer, and returns the gradient's norm before clipping."""
        norm = torch.nn.utils.clip_grad_norm_(self.trained, self.max_norm, foreach=True)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return float(norm.full_tensor() if hasattr(norm, "full_tensor") else norm)


class FSDP2(Trainer):
    def __init__(self, model: Any, settings: Settings) -> None:
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        mesh = init_device_mesh(model.device.type, (torch.distributed.get_world_size(),))
        for block in model.model.layers:
            fully_shard(block, mesh=mesh)
        fully_shard(model, mesh=mesh)
        super().__init__(model, settings)


class DeepSpeed(Trainer):
    def __init__(self, model: Any, settings: Settings) -> None:
        os.environ["DS_ACCELERATOR"] = model.device.type
        import deepspeed

        super().__init__(model, settings)
        # These are the sizes that transformers gives to "auto". DeepSpeed's own default is a bucket of 2 GB.
        width = model.config.hidden_size
        sizes = {
            "reduce_bucket_size": width * width,
            "stage3_prefetch_bucket_size": int(0.9 * width * width),
            "stage3_param_persistence_threshold": 10 * width,
        }
        config = {
            "train_micro_batch_size_per_gpu": settings["micro_batch_size"],
            "gradient_clipping": self.max_norm,
            "zero_optimization": settings["deepspeed"]["zero_optimization"] | sizes,
        }
        self.model = deepspeed.initialize(model=model, optimizer=self.optimizer, config=config)[0]

    def backward(self, loss: torch.Tensor) -> None:
        self.model.backward(loss)

    def update(self) -> float:
        self.model.step()
        return float(self.model.get_global_grad_norm())


SHARDED = {"fsdp2": FSDP2, "deepspeed": DeepSpeed}


def collate(rows: Rows, device: str) -> dict[str, torch.Tensor]:
    """Pads on the right, where causal attention needs no mask and so keeps its fastest kernel."""
    longest = max(len(row["input_ids"]) for row in rows)
    return {
        key: torch.tensor([row[key] + [padding] * (longest - len(row[key])) for row in rows], device=device)
        for key, padding in (("input_ids", 0), ("labels", MASKED))
    }


def train(settings: Settings, options: argparse.Namespace) -> None:
    output = Path(settings["output_dir"])
    output.mkdir(parents=True, exist_ok=True)
    rank, ranks = join_ranks(output) if options.way in SHARDED else (0, 1)
    trainer = SHARDED.get(options.way, Trainer)(load(settings, options), settings)
    rows: Rows = [json.loads(line) for line in Path(settings["datasets"][0]["path"]).read_text().splitlines()]
    size = settings["micro_batch_size"]
    for step in range(1 if options.warm_up else settings["max_steps"]):
        began = time.monotonic()
        batch = rows[step * size * ranks :][: size * ranks]
        mine = batch[rank * size :][:size]
        targets = torch.tensor(sum(label != MASKED for row in batch for label in row["labels"][1:]))
        loss = torch.zeros((), device=options.device)
        for part in [[row] for row in mine] if options.way == "unpadded" else [mine]:
            with torch.autocast(loss.device.type, torch.bfloat16, enabled=settings["bf16"]):
                share = trainer.model(**collate(part, options.device), num_items_in_batch=targets).loss
            trainer.backward(share * ranks)  # the ranks' gradients are averaged, and these shares must add
            loss += share.detach()
        norm = trainer.update()
        if ranks > 1:
            torch.distributed.all_reduce(loss)
        entry = {"step": step + 1, "loss": loss.item(), "grad_norm": norm}
        entry["tokens_per_second"] = sum(len(row["input_ids"]) for row in batch) / (time.monotonic() - began)
        if rank == 0:
            with (output / "metrics.jsonl").open("a") as log:
                print(json.dumps(entry), file=log)
    if ranks > 1:
        torch.distributed.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("verb", choices=["make", "train"])
    parser.add_argument("path", type=Path)
    parser.add_argument("--way", choices=["eager", "compile", "unpadded", *SHARDED], default="eager")
    parser.add_argument("--device", default="cpu", help="such as cuda")
    parser.add_argument("--warm-up", action="store_true", help="only fill the compilers' caches")
    options = parser.parse_args()
    if options.verb == "make":
        make(options.path)
    else:
        train(json.loads(options.path.read_text()), options)


if __name__ == "__main__":
    main()

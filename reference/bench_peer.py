"""PyTorch's side of bench.py: a bare loop around a transformers model, with fused attention and the fused AdamW.

  make FOLDER    gives the config.json in the folder random weights, and puts an adapter in FOLDER-adapter
  train CONFIG   does the steps of a shoal config, written as JSON, and logs them to metrics.jsonl as shoal does
  card FILE      writes the device's name, memory and rate of bfloat16 products there, as JSON

It reads only the keys that bench_cases.py sets. The ways fsdp2 and deepspeed run under mpirun.
"""

import argparse
import json
import os
import statistics
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

import bench_packing
from bench_card import Card
from bench_cases import LORA, MASKED, Rows, Settings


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


def measure_card(device: str) -> Card:
    if device == "cuda":
        if not torch.cuda.is_available():
            raise SystemExit(
                f"torch {torch.__version__} finds no GPU; check nvidia-smi and install a build of torch for CUDA, "
                "or rehearse with --device xla:cpu --shape tiny"
            )
        card = torch.cuda.get_device_properties()
        if card.major < 8:
            raise SystemExit(f"the {card.name} has no bfloat16; use a GPU from Ampere on, such as an A100")
        name, memory, size = card.name, card.total_memory, 8192
    else:
        name, memory, size = "CPU", os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), 512
    a, b = torch.randn(2, size, size, dtype=torch.bfloat16, device=device)
    seconds = []
    for _ in range(20):
        began = time.monotonic()
        (a @ b.T)[0, 0].item()
        seconds.append(time.monotonic() - began)
    return Card(name, memory, 2 * size**3 / statistics.median(seconds))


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
    attention = bench_packing.ATTENTION if settings["sample_packing"] else "sdpa"
    model = transformers.AutoModelForCausalLM.from_pretrained(
        settings["base_model"], dtype=dtype, attn_implementation=attention, use_cache=False, **fewer
    )
    if options.way == "compile":
        # Block by block, as torchtitan does it, so that one block's code serves all.
        for block in model.model.layers:
            block.compile(fullgraph=True, dynamic=False)
        model.loss_function = torch.compile(model.loss_function, dynamic=False)
    if adapter:
        import peft

        model = peft.PeftModel.from_pretrained(model, adapter, is_trainable=True, torch_device="cpu")
        if settings["bf16"] and settings["sample_packing"]:
            # PEFT would widen each adapter's input to float32, only for autocast to narrow it again.
            for layer in model.modules():
                if isinstance(layer, peft.tuners.lora.LoraLayer):
                    layer.cast_input_dtype_enabled = False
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

    def update(self) -> torch.Tensor:
        """Steps the optimizer, and returns the gradient's norm before clipping."""
        norm = torch.nn.utils.clip_grad_norm_(self.trained, self.max_norm, foreach=True)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return norm.full_tensor() if hasattr(norm, "full_tensor") else norm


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

    def update(self) -> torch.Tensor:
        self.model.step()
        return torch.tensor(float(self.model.get_global_grad_norm()))


SHARDED = {"fsdp2": FSDP2, "deepspeed": DeepSpeed}


def collate(rows: Rows, device: str) -> dict[str, torch.Tensor]:
    """Pads on the right, where causal attention needs no mask and so keeps its fastest kernel."""
    longest = max(len(row["input_ids"]) for row in rows)
    return {
        key: torch.tensor([row[key] + [padding] * (longest - len(row[key])) for row in rows], device=device)
        for key, padding in (("input_ids", 0), ("labels", MASKED))
    }


@dataclass
class Step:
    """One rank's part in a step, already on the device, as a loader that works ahead would have it."""

    micro_batches: list[dict[str, Any]]
    targets: torch.Tensor  # this and the tokens are counted over all ranks
    tokens: int

    @classmethod
    def of(cls, rows: Rows, micro_batches: list[dict[str, Any]], device: str) -> "Step":
        targets = sum(label != MASKED for row in rows for label in row["labels"][1:])
        return cls(micro_batches, torch.tensor(targets, device=device), sum(len(row["input_ids"]) for row in rows))


def padded_steps(rows: Rows, settings: Settings, options: argparse.Namespace, rank: int, ranks: int) -> list[Step]:
    size, steps = settings["micro_batch_size"], []
    for first in range(0, len(rows), size * ranks):
        batch = rows[first:][: size * ranks]
        mine = batch[rank * size :][:size]
        parts = [[row] for row in mine] if options.way == "unpadded" else [mine]
        steps.append(Step.of(batch, [collate(part, options.device) for part in parts], options.device))
    return steps


def packed_steps(rows: Rows, settings: Settings, device: str) -> list[Step]:
    capacity = settings["micro_batch_size"] * settings["sequence_len"]
    longest, steps = max(len(row["input_ids"]) for row in rows), []
    for batch in bench_packing.packs(rows, capacity * settings["gradient_accumulation_steps"]):
        parts = [bench_packing.collate(pack, longest, device) for pack in bench_packing.packs(batch, capacity)]
        steps.append(Step.of(batch, parts, device))
    return steps


class Log:
    """Writes each step's line when the device has finished it. A thread does the waiting, so the loop never does."""

    def __init__(self, path: Path, device: str) -> None:
        self.path, self.device = path, device
        self.thread = ThreadPoolExecutor(1)
        self.lines: list[Future[None]] = []
        self.last_finished = time.monotonic()

    def add(self, step: int, tokens: int, loss: torch.Tensor, norm: torch.Tensor) -> None:
        figures = torch.stack([loss, norm]).to("cpu", non_blocking=True)
        copied = torch.get_device_module(self.device).Event()
        copied.record()
        self.lines.append(self.thread.submit(self.write, step, tokens, figures, copied))

    def write(self, step: int, tokens: int, figures: torch.Tensor, copied: Any) -> None:
        copied.synchronize()
        began, self.last_finished = self.last_finished, time.monotonic()
        loss, norm = figures.tolist()
        rate = tokens / (self.last_finished - began)
        entry = {"step": step, "loss": loss, "grad_norm": norm, "tokens_per_second": rate}
        if self.device == "cuda":
            entry["device_peak_bytes"] = torch.cuda.max_memory_allocated()
        with self.path.open("a") as file:
            print(json.dumps(entry), file=file)

    def finish(self) -> None:
        for line in self.lines:
            line.result()


def train(settings: Settings, options: argparse.Namespace) -> None:
    output = Path(settings["output_dir"])
    output.mkdir(parents=True, exist_ok=True)
    rank, ranks = join_ranks(output) if options.way in SHARDED else (0, 1)
    trainer = SHARDED.get(options.way, Trainer)(load(settings, options), settings)
    rows: Rows = [json.loads(line) for line in Path(settings["datasets"][0]["path"]).read_text().splitlines()]
    if settings["sample_packing"]:
        steps = packed_steps(rows, settings, options.device)
    else:
        steps = padded_steps(rows, settings, options, rank, ranks)
    log = Log(output / "metrics.jsonl", options.device)
    for number, step in enumerate(steps[: 1 if options.warm_up else settings["max_steps"]], 1):
        loss = torch.zeros((), device=options.device)
        for inputs in step.micro_batches:
            with torch.autocast(options.device, torch.bfloat16, enabled=settings["bf16"]):
                share = trainer.model(**inputs, num_items_in_batch=step.targets).loss
            trainer.backward(share * ranks)  # the ranks' gradients are averaged, and these shares must add
            loss += share.detach()
        norm = trainer.update()
        if ranks > 1:
            torch.distributed.all_reduce(loss)
        if rank == 0:
            log.add(number, step.tokens, loss, norm)
    log.finish()
    if ranks > 1:
        torch.distributed.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("verb", choices=["make", "train", "card"])
    parser.add_argument("path", type=Path)
    parser.add_argument("--way", choices=["eager", "compile", "unpadded", *SHARDED], default="eager")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--warm-up", action="store_true", help="only fill the compilers' caches")
    options = parser.parse_args()
    if options.verb == "make":
        make(options.path)
    elif options.verb == "card":
        options.path.write_text(json.dumps(asdict(measure_card(options.device))))
    else:
        train(json.loads(options.path.read_text()), options)


if __name__ == "__main__":
    main()

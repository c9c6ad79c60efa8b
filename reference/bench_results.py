"""The benchmark's raw results, the figures that come from them, and the check that all sides did the same work."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path

from bench_card import Card
from bench_cases import Case

SHOAL = "shoal"
# Relative differences from shoal that a peer may show at any step, in float32 and in bfloat16. On random weights the
# loss hardly depends on the rows or the backward pass, so the gradient's norm is compared too.
LOSS_TOLERANCE = {False: 1e-4, True: 2e-3}
NORM_TOLERANCE = {False: 1e-2, True: 5e-2}
# Sides that sample draw different completions, and their loss is 0 but for rounding. Their gradients are of one size.
SAMPLED_NORM_TOLERANCE = 0.25


@dataclass
class Round:
    """One process. The lists have an item for each step."""

    start_seconds: float  # from the launch to the start of the first step
    step_seconds: list[float]
    losses: list[float]
    grad_norms: list[float]
    peak_bytes: int
    peak_is_devices: bool = False  # rather than the host's


@dataclass
class Side:
    """shoal or a peer, on one case."""

    label: str
    run: str  # when bench.py was started
    rounds: list[Round] = field(default_factory=list)
    failure: str = ""

    @property
    def peak_bytes(self) -> int:
        return max(each.peak_bytes for each in self.rounds)

    @property
    def start_seconds(self) -> float:
        return min(each.start_seconds for each in self.rounds)

    @property
    def first_step_done(self) -> float:
        return min(each.start_seconds + each.step_seconds[0] for each in self.rounds)


@dataclass
class Outcome:
    """Every side on one case."""

    case: Case
    step_tokens: list[int]
    sides: dict[str, Side] = field(default_factory=dict)
    token_flops: float = 0  # the model's, on average
    card: Card | None = None  # unless shoal runs its own kernels

    def measured(self) -> dict[str, Side]:
        """Returns the sides that have figures, shoal first."""
        order = [SHOAL, *self.case.peers()]
        return {name: self.sides[name] for name in order if name in self.sides and self.sides[name].rounds}

    def rate(self, side: Side) -> float:
        """Returns tokens a second in the median timed step. Noise only slows a step, so each has its best time."""
        best = [min(times) for times in zip(*(each.step_seconds for each in side.rounds), strict=True)]
        first = self.case.untimed_steps
        return statistics.fmean(self.step_tokens[first:]) / float(statistics.median(best[first:]))

    def differences(self, side: Side) -> tuple[float, float]:
        """Returns the largest relative differences from shoal's losses and from its gradient norms."""
        ours = self.sides[SHOAL].rounds[0]

        def largest(theirs: list[list[float]], wanted: list[float]) -> float:
            return max(abs(a / b - 1) for values in theirs for a, b in zip(values, wanted, strict=True))

        loss = 0 if self.case.samples else largest([each.losses for each in side.rounds], ours.losses)
        return loss, largest([each.grad_norms for each in side.rounds], ours.grad_norms)

    def agrees(self, side: Side) -> bool:
        loss, norm = self.differences(side)
        if self.case.samples:
            return norm <= SAMPLED_NORM_TOLERANCE
        return loss <= LOSS_TOLERANCE[self.case.bf16] and norm <= NORM_TOLERANCE[self.case.bf16]

    def comparable(self) -> list[Side]:
        """Returns the peers that did the same work as shoal."""
        sides = self.measured()
        return [side for name, side in sides.items() if SHOAL in sides and name != SHOAL and self.agrees(side)]

    def problems(self) -> list[str]:
        found = [f"{side.label}: {side.failure}" for side in self.sides.values() if side.failure]
        sides = self.measured()
        for side in sides.values():
            if SHOAL in sides and not self.agrees(side):
                loss, norm = self.differences(side)
                found.append(f"{side.label}: differs from shoal by {loss:.1e} in loss and {norm:.1e} in gradient norm")
        return [f"{self.case.title}, {problem}" for problem in found]


@dataclass
class Results:
    runs: dict[str, str] = field(default_factory=dict)  # the machine and the versions, by when bench.py was started
    outcomes: dict[str, Outcome] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path) -> "Results":
        if not path.exists():
            return cls()
        try:
            saved = json.loads(path.read_text())
            results = cls(saved["runs"])
            for name, outcome in saved["outcomes"].items():
                sides = {
                    key: Side(**side | {"rounds": [Round(**each) for each in side["rounds"]]})
                    for key, side in outcome["sides"].items()
                }
                card = Card(**outcome["card"]) if outcome.get("card") else None
                parts = {"case": Case(**outcome["case"]), "sides": sides, "card": card}
                results.outcomes[name] = Outcome(**outcome | parts)
        except (ValueError, KeyError, TypeError) as error:
            raise SystemExit(f"{path} does not hold results ({error!r}); remove it, or give another --output") from None
        return results

    def save(self, path: Path) -> None:
        used = {side.run for outcome in self.outcomes.values() for side in outcome.sides.values()}
        runs = {run: setup for run, setup in self.runs.items() if run in used}
        partial = path.with_suffix(".partial")
        partial.write_text(json.dumps(asdict(Results(runs, self.outcomes)), indent=1) + "\n")
        partial.replace(path)

"""Write the golden event file of internal/format/tensorboard with TensorBoard's own messages and record writer."""

import math
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary, SummaryMetadata
from tensorboard.compat.proto.tensor_pb2 import TensorProto
from tensorboard.summary.writer.record_writer import RecordWriter

GOLDEN = Path("internal/format/tensorboard/testdata/events.golden")
WALL_TIME = 1_700_000_000.25
SCALARS = {
    0: {"eval/loss": 2.5},
    1: {"train/learning_rate": 0.0, "train/loss": 1 / 3},
    100_000: {"train/grad_norm": math.inf, "train/loss": math.nan},
}


def main() -> None:
    """Write a header, a text and some scalars."""
    text = Summary.Value(
        tag="args/text_summary",
        tensor=TensorProto(dtype="DT_STRING", string_val=[f"    name: <b>é</b>\n    # two\n    {'x' * 200}".encode()]),
        metadata=SummaryMetadata(plugin_data=SummaryMetadata.PluginData(plugin_name="text")),
    )
    events = [
        Event(wall_time=WALL_TIME, file_version="brain.Event:2"),
        Event(wall_time=WALL_TIME, session_log=SessionLog(status=SessionLog.START)),
        Event(wall_time=WALL_TIME, summary=Summary(value=[text])),
    ]
    for step, scalars in SCALARS.items():
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        events.append(Event(wall_time=WALL_TIME, step=step, summary=Summary(value=values)))
    GOLDEN.parent.mkdir(parents=True, exist_ok=True)
    with GOLDEN.open("wb") as file:
        writer = RecordWriter(file)
        for event in events:
            writer.write(event.SerializeToString())


if __name__ == "__main__":
    main()

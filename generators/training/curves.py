"""Loss curves, written as a CSV table for DVC and as a plot."""

from inkmill.shards.storage.output import OutputDirectory

LossRecord = dict[str, float]  # The key "step", and the mean of each loss since the previous record.


def write_curves(output: OutputDirectory, history: list[LossRecord]) -> None:
    """Write the records of `history` to losses.csv and losses.png in `output`."""
    from matplotlib.figure import Figure

    columns = list(dict.fromkeys(name for record in history for name in record))
    rows = [columns, *([str(record.get(name, "")) for name in columns] for record in history)]
    output.write("losses.csv", "".join(",".join(row) + "\n" for row in rows))

    loss_names = columns[1:]
    figure = Figure((7, 0.5 + 1.3 * len(loss_names)), layout="constrained")
    for name, (axes,) in zip(loss_names, figure.subplots(len(loss_names), sharex=True, squeeze=False), strict=True):
        records = [record for record in history if name in record]
        axes.plot([record["step"] for record in records], [record[name] for record in records])
        axes.set_ylabel(name)
    figure.supxlabel("step")
    with output.open("losses.png") as file:
        figure.savefig(file, format="png")

"""A TensorIndex to a Reading.

Tensors fold into kinds of layer (`layers`) and group into modules (`modules`, `packing`).
Modules form banks of units (`namings`, `search`, `banks`), in towers (`towers`) that become the
model (`blocks`, `totals`, `weights`) and are held against the config (`verify`, `doubts`).
"""
